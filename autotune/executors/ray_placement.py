"""Which of a Ray cluster's nodes make up a slot."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.records.study import Request


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    address: str
    total: Mapping[str, float]
    free: Mapping[str, float]

    @property
    def gpus(self) -> int:
        return int(self.total.get("GPU", 0))

    @property
    def model(self) -> str:
        return next((key.partition(":")[2] for key in self.total if key.startswith("accelerator_type:")), "")


@dataclass(frozen=True)
class SlotShape:
    """What one probe takes."""

    nodes: int
    gpus: int
    """On each node."""
    shared: bool
    model: str = ""
    """Results from different GPU models say little of each other, so a study keeps to one."""

    def __str__(self) -> str:
        nodes = "1 node" if self.nodes == 1 else f"{self.nodes} nodes"
        return f"{nodes} with {self.gpus} GPU{'s' * (self.gpus > 1)}" if self.gpus else nodes

    def suits(self, node: Node) -> bool:
        if self.gpus:
            return node.gpus >= self.gpus and self.model in ("", node.model)
        return node.total.get("CPU", 0) >= 1

    def bundle(self, node: Node) -> dict[str, float]:
        """What to reserve there. Unless nodes are shared it is all of it, to keep neighbours away."""
        if self.shared:
            return {"GPU": self.gpus} if self.gpus else {"CPU": 1}
        cpus = node.free if self.gpus else node.total
        wanted = {"GPU": node.gpus, "CPU": int(cpus.get("CPU", 0))}
        return {resource: amount for resource, amount in wanted.items() if amount}

    def groups(self, nodes: Sequence[Node], taken: Mapping[str, int]) -> list[tuple[Node, ...]]:
        """The new slots that fit. `taken` counts our slots by node id, since Ray's figures lag."""
        room = {node.id: self._room(node, taken.get(node.id, 0)) for node in nodes if self.suits(node)}
        # Neighbours by name tend to share a switch, and the same nodes give the same slots after a restart.
        in_order = sorted((node for node in nodes if node.id in room), key=_natural_order)
        groups: list[tuple[Node, ...]] = []
        while True:
            roomiest = sorted((node for node in in_order if room[node.id] > 0), key=lambda n: -room[n.id])
            if len(roomiest) < self.nodes:
                return groups
            groups.append(tuple(sorted(roomiest[: self.nodes], key=_natural_order)))
            for node in groups[-1]:
                room[node.id] -= 1

    def _room(self, node: Node, taken: int) -> int:
        return min(
            int(min(node.total[resource] // amount - taken, node.free.get(resource, 0) // amount))
            for resource, amount in self.bundle(node).items()
        )


def shape_for(request: Request, nodes: Sequence[Node], offers: Sequence[tuple[int, int]]) -> SlotShape:
    """Without --gpus-per-node, a probe takes whole nodes of the size that holds most of the GPUs."""
    gpus = request.gpus_per_node
    if gpus is None:
        sizes = [node.gpus for node in nodes if node.gpus] or [size for size, most in offers if most]
        gpus = max(sizes, key=lambda size: (size * sum(other >= size for other in sizes), size), default=0)
    models = Counter(sorted(node.model for node in nodes if gpus and node.gpus >= gpus))
    return SlotShape(request.nodes, gpus, request.share_nodes, models.most_common(1)[0][0] if models else "")


def shortfall(
    shape: SlotShape, nodes: Sequence[Node], offers: Sequence[tuple[int, int]] | None
) -> str | None:
    """Why the cluster can never run a probe, if that is certain."""
    if offers is None:
        return None
    present = sum(map(shape.suits, nodes))
    if present + sum(most for gpus, most in offers if gpus >= shape.gpus) >= shape.nodes:
        return None
    sizes = Counter(node.gpus for node in nodes if node.gpus or node.total.get("CPU"))
    has = (
        " and ".join(str(SlotShape(count, gpus, False)) for gpus, count in sorted(sizes.items())) or "no node"
    )
    if shape.gpus and not any(sizes):
        has += " and no GPU"
    growth = "its autoscaler cannot add enough" if offers else "no autoscaler"
    return (
        f"A probe needs {shape}, but the Ray cluster has {has}, and {growth}. "
        "Lower --nodes or --gpus-per-node, or name a larger cluster with --ray-address."
    )


def _natural_order(node: Node) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", node.name)]
