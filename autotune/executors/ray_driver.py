"""The process that talks to Ray for the tuner.

Ray takes over a driver's signals and output, blocks for minutes when the head is gone, and then ends the
process. None of that may happen to the tuner, which sends orders and receives news as tuples on a socket.
The socket closing is an order to end every probe and exit.
"""

import asyncio
import contextlib
import itertools
import os
import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Coroutine
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError

from autotune.errors import AutotuneError, InputError
from autotune.executors.ray_actor import autoscaler_offers
from autotune.executors.ray_environment import OBJECT_STORE_BYTES, answers
from autotune.executors.ray_placement import Node, SlotShape, shape_for, shortfall
from autotune.executors.ray_slot import NodeLost, RaySlot
from autotune.records.launch import Slot
from autotune.records.study import Request

_TICK_S = 1.0
_HEAD_PATIENCE_S = 30.0
_EXIT_S = 10.0


class Driver:
    def __init__(self, tuner: Connection, request: Request) -> None:
        self._tuner = tuner
        self._request = request
        self._slots: dict[int, RaySlot] = {}
        """From reservation to release, by a key that is never used twice."""
        self._offered: dict[int, Slot] = {}
        self._keys = itertools.count()
        self._node_names: dict[str, str] = {}
        self._failed_once: set[str] = set()
        self._unusable: dict[str, str] = {}
        self._demand: Any = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, orders: "asyncio.Queue[tuple[Any, ...] | None]") -> None:
        self._in_background(self._keep_slots())
        while order := await orders.get():
            self._in_background(self._obey(*order))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _obey(self, order: str, key: int, *args: Any) -> None:
        if key not in self._offered:
            return
        slot = self._slots[key]
        with contextlib.suppress(NodeLost):  # the slot's relay reports it
            if order == "start":
                await slot.start(*args)
            elif order == "stop":
                await slot.stop()
            else:
                self._tell("described", *await slot.call(0, "describe", *args))

    async def _keep_slots(self) -> None:
        """Turn every node that is or becomes free into slots."""
        nodes = await self._nodes()
        shape = shape_for(self._request, nodes, [])
        offers: list[tuple[int, int]] | None = []
        if not shape.gpus or shortfall(shape, nodes, offers):
            offers = await _autoscaler_offers()
            shape = shape_for(self._request, nodes, offers or [])
        if reason := shortfall(shape, nodes, offers):
            raise InputError(reason)
        if idle := sorted(node.name for node in nodes if shape.gpus and node.gpus and not shape.suits(node)):
            self._tell("warning", f"Not using {', '.join(idle)}: too few GPUs, or of another model.")
        while True:
            usable = [node for node in nodes if node.id not in self._unusable]
            if not self._slots and shortfall(shape, usable, []) and not shortfall(shape, nodes, []):
                raise AutotuneError(next(self._unusable[node.id] for node in nodes if node not in usable))
            taken = Counter(node.id for slot in self._slots.values() for node in slot.nodes)
            new = {
                next(self._keys): await asyncio.to_thread(RaySlot, group, shape)
                for group in shape.groups(usable, taken)
            }
            self._slots |= new
            for key in new:
                self._in_background(self._run_slot(key, shape))
            await asyncio.to_thread(self._ask_autoscaler, shape)
            self._tell_status(shape)
            await asyncio.sleep(_TICK_S)
            nodes = await self._nodes()

    async def _run_slot(self, key: int, shape: SlotShape) -> None:
        slot = self._slots[key]
        relays: list[asyncio.Task[None]] = []
        try:
            if not await slot.reserve():
                return
            slot.spawn()
            relays = [
                asyncio.create_task(slot.relay(index, lambda events: self._tell("events", key, events)))
                for index in range(len(slot.nodes))
            ]
            await slot.greet()
            names = tuple(node.name for node in slot.nodes)
            self._offered[key] = Slot(self._name(slot, shape), names, shape.gpus * shape.nodes)
            self._tell("slot", key, self._offered[key])
            self._tell_status(shape)
            await asyncio.gather(*relays)
        except NodeLost as lost:
            if self._offered.pop(key, None):
                self._tell("gone", key, f"lost {lost.node.name}: {lost}")
            elif lost.node.id not in self._failed_once:  # it may only have been preempted
                self._failed_once.add(lost.node.id)
            else:
                self._unusable[lost.node.id] = f"Cannot use node {lost.node.name}: {lost}."
                self._tell("warning", self._unusable[lost.node.id])
        finally:
            for relay in relays:
                relay.cancel()
            await slot.release()
            del self._slots[key]

    def _name(self, slot: RaySlot, shape: SlotShape) -> str:
        name = "+".join(
            f"{node.name}:{','.join(ids)}" if 0 < shape.gpus < node.gpus else node.name
            for node, ids in zip(slot.nodes, slot.gpu_ids, strict=True)
        )
        if shape.gpus or not shape.shared:
            return name
        in_use = {offered.name for offered in self._offered.values()}
        return next(free for index in itertools.count() if (free := f"{name}#{index}") not in in_use)

    def _ask_autoscaler(self, shape: SlotShape) -> None:
        """A placement group that cannot be placed is what an autoscaler acts on. It lapses when we die."""
        if self._demand and (self._slots or self._demand.wait(0.05)):
            ray.util.remove_placement_group(self._demand)
            self._demand = None
        elif not self._demand and not self._slots:
            bundle: dict[str, float] = {"GPU": shape.gpus} if shape.gpus else {"CPU": 1}
            if shortfall(shape, self._list_nodes(), []):
                self._demand = ray.util.placement_group([bundle] * shape.nodes, strategy="STRICT_SPREAD")

    async def _nodes(self) -> list[Node]:
        address = ray.get_runtime_context().gcs_address
        deadline = time.monotonic() + _HEAD_PATIENCE_S
        listing = asyncio.ensure_future(asyncio.to_thread(self._list_nodes))
        while not (await asyncio.wait([listing], timeout=3))[0]:
            if time.monotonic() > deadline or not await asyncio.to_thread(answers, address):
                break
        if not listing.done() or isinstance(listing.exception(), RayError | ConnectionError):
            raise AutotuneError(
                f"Lost the Ray head at {address}. No finished probe is lost: "
                "run the same command when a cluster is up again."
            )
        return listing.result()

    def _list_nodes(self) -> list[Node]:
        alive = [node for node in ray.nodes() if node["Alive"]]
        free = available_resources_per_node()
        labels = {node["NodeID"]: _label(node) for node in alive}
        uses = Counter(labels.values())
        for node_id, label in labels.items():
            self._node_names.setdefault(node_id, label if uses[label] == 1 else f"{label}-{node_id[:6]}")
        return [
            Node(key, self._node_names[key], node["NodeManagerAddress"], node["Resources"], free.get(key, {}))
            for node in alive
            if (key := node["NodeID"])
        ]

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._tell("error", _explained(error))

    def _tell_status(self, shape: SlotShape) -> None:
        """What a probe needs, and how many slots are on their way."""
        self._tell("status", str(shape), len(self._slots) - len(self._offered))

    def _tell(self, *news: object) -> None:
        with contextlib.suppress(OSError):  # the tuner is gone, which its reader sees
            self._tuner.send(news)


def _label(node: dict[str, Any]) -> str:
    """A node that was given no name has its address for one."""
    return str(node["NodeManagerHostname" if node["NodeName"] == node["NodeManagerAddress"] else "NodeName"])


async def _autoscaler_offers() -> list[tuple[int, int]] | None:
    task: Any = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(autoscaler_offers)
    try:
        offers: list[tuple[int, int]] | None = await asyncio.wait_for(task.remote(), _HEAD_PATIENCE_S)
    except (RayError, asyncio.TimeoutError):
        return None
    return offers


def _explained(error: BaseException) -> AutotuneError:
    if isinstance(error, AutotuneError):
        return error
    return AutotuneError(f"Ray failed: {type(error).__name__}: {str(error).strip()}")


def _connect(address: str | None) -> None:
    if address is None:
        ray.init(
            "local", include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES, log_to_driver=False
        )
    else:
        ray.init(address, log_to_driver=False)


async def _main(tuner: Connection) -> None:
    request, address, scratch = tuner.recv()
    loop = asyncio.get_running_loop()
    orders: asyncio.Queue[tuple[Any, ...] | None] = asyncio.Queue()

    def leave() -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # threads may be stuck in calls to a dead head

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(orders.put_nowait, tuner.recv())
        loop.call_soon_threadsafe(orders.put_nowait, None)
        time.sleep(_EXIT_S if ray.is_initialized() else 0)
        leave()

    threading.Thread(target=listen, daemon=True).start()
    try:
        _connect(address)
    except Exception as error:
        tuner.send(("error", _explained(error)))
    else:
        await Driver(tuner, request).serve(orders)
        ray.shutdown()
    leave()


if __name__ == "__main__":
    asyncio.run(_main(Connection(int(sys.argv[1]))))
