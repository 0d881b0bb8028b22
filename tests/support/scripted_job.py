"""A stand-in trainer whose printed times and faults follow from its flags and the probe's number.

Its one argument is JSON. In each table a key is NAME=VALUE, a word of the command line, or "*";
"!" before a key negates it.
"""

import json
import os
import random
import sys
import time

plan = json.loads(sys.argv[1])
number = int(os.environ.get("AUTOTUNE_PROBE", 0))
words = set(sys.argv[2:])


def matching(table):
    def holds(key):
        if key.startswith("!"):
            return not holds(key[1:])
        name, has_value, value = key.partition("=")
        return key == "*" or key in words or (os.environ.get(name) == value if has_value else False)

    return [value for key, value in plan.get(table, {}).items() if holds(key)]


if plan.get("record"):
    with open(plan["record"], "a") as record:
        shown = {name: value for name, value in os.environ.items() if name.startswith(("FLAG", "AUTOTUNE"))}
        print(json.dumps({"env": shown, "args": sys.argv[2:]}), file=record)
for message in [*matching("fail"), plan.get("fail_at", {}).get(str(number))]:
    if message:
        sys.exit(message)
if matching("hang") or number in plan.get("hang_at", ()):
    print("hanging", flush=True)
    time.sleep(600)

luck = random.Random(f"{plan.get('seed', 0)}/{number}")
step_s = 1 + luck.gauss(0, plan.get("noise", 0.003))
for factor in matching("speed"):
    step_s *= factor
held = [b"x" * megabytes * 2**20 for megabytes in matching("hold_mb")]
for step in range(plan.get("steps", 30)):
    for at, status in matching("quit"):
        if step == at:
            sys.exit(status)
    seconds = step_s * (3 if step == 0 else luck.gauss(1, 0.002))
    for every, pause in matching("pause"):
        seconds += pause * (step % every == every - 1)
    loss = 5 / (1 + step / 50) * float(next(iter(matching("loss")), 1))
    held += [b"x" * megabytes * 2**20 for megabytes in matching("leak_mb")]
    time.sleep(plan.get("sleep", 0))
    print(f"step_time={seconds:.6f}" + f" loss={loss:.6f}" * plan.get("print_loss", True), flush=True)
