"""Gets the shim into a container that `srun` starts through pyxis."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

# Options that never take the next word as their value, from srun(1) and pyxis.
_SWITCH = re.compile(
    r"-[EHIKOQVXZhklsuv]+|--(?:contiguous|disable-status|exact|exclusive|external-launcher|hold"
    r"|immediate|kill-on-bad-exit|label|multi-prog|no-[\w-]+|overcommit|overlap|oversubscribe|preserve-env"
    r"|pty|quiet|quit-on-interrupt|reboot|spread-job|unbuffered|use-min-nodes|verbose|whole|x11|bcast"
    r"|compress|nice|propagate|resv-ports|send-libs|wait-for-children"
    r"|container-(?:entrypoint|entrypoint-log|mount-home|readonly|remap-root|writable))"
)
# pyxis drops every mount when it attaches to a running container. $1 and $2 are `sh` and the shim.
_SHIM_IF_MOUNTED = (
    '[ -r "$2" ] || { echo "autotune: the hook is off, as $2 is not mounted" >&2; shift 2; }; exec "$@"'
)


def is_srun(command: Sequence[str]) -> bool:
    return bool(command) and PurePath(command[0]).name == "srun"


def into_container(command: Sequence[str], folder: Path, env: Mapping[str, str] = os.environ) -> list[str]:
    """`command` with `folder` mounted and `{shim}` before the inner command. Others stay as they are."""
    if not is_srun(command):
        return list(command)
    start = _inner_start(command)
    options, inner = list(command[:start]), list(command[start:])
    given = {word.partition("=")[0] for word in options}
    is_named = "--container-name" in given or env.get("PYXIS_CONTAINER_NAME")
    if not (is_named or "--container-image" in given or env.get("PYXIS_CONTAINER_IMAGE")):
        return list(command)
    mount = f"{folder}:{folder}"
    for position, word in reversed(list(enumerate(options))):
        if word.partition("=")[0] == "--container-mounts":
            options[position if "=" in word else position + 1] += f",{mount}"
            break
    else:  # pyxis ignores the variable once the option is given
        mounts = filter(None, (env.get("PYXIS_CONTAINER_MOUNTS"), mount))
        options.insert(1, f"--container-mounts={','.join(mounts)}")
    if any("{shim}" in word for word in inner):
        return options + inner
    return [*options, *(["sh", "-c", _SHIM_IF_MOUNTED, "sh"] if is_named else []), "{shim}", *inner]


def _inner_start(command: Sequence[str]) -> int:
    position = 1
    while position < len(command) and (word := command[position]).startswith("-"):
        if word == "--":
            return position + 1
        has_value = "=" in word if word.startswith("--") else len(word) > 2
        position += 1 if has_value or _SWITCH.fullmatch(word) else 2
    return position
