from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from autotune.executors.ray_environment import for_own_ray, for_probes
from autotune.executors.ray_placement import Node, SlotShape, shape_for, shortfall
from autotune.records.study import Request


def node(name, gpus=8, model="H100", free_gpus=None):
    total = {"CPU": 64.0} | ({"GPU": float(gpus), f"accelerator_type:{model}": 1.0} if gpus else {})
    return Node(name, name, "127.0.0.1", total, total if free_gpus is None else total | {"GPU": free_gpus})


def names(groups):
    return ["+".join(member.name for member in group) for group in groups]


def test_slots_are_neighbours_of_one_model_that_nobody_else_uses():
    nodes = [node(f"n{index}") for index in (10, 9, 2, 1, 11)]
    nodes += [node("head", gpus=0), node("n3", model="A100"), node("n4", gpus=1), node("n5", free_gpus=7)]
    shape = shape_for(Request(nodes=2), nodes, [])
    assert shape == SlotShape(2, 8, False, "H100")
    assert names(shape.groups(nodes, {})) == ["n1+n2", "n9+n10"]
    assert names(shape.groups(nodes, {"n1": 1})) == ["n2+n9", "n10+n11"]


def test_a_cluster_scaled_to_zero_is_sized_by_its_autoscaler_and_not_run_on_its_head():
    head, offers = [node("head", gpus=0)], [(0, 0), (8, 3)]
    assert shape_for(Request(), head, offers).gpus == 8
    assert shortfall(SlotShape(3, 8, False), head, offers) is None
    assert "cannot add enough" in shortfall(SlotShape(4, 8, False), head, offers)
    assert shortfall(SlotShape(4, 8, False), head, None) is None
    assert "1 node and no GPU" in shortfall(SlotShape(1, 8, False), head, [])


@given(st.lists(st.integers(0, 8), max_size=8), st.integers(1, 3), st.integers(1, 8), st.booleans())
def test_no_gpu_is_given_twice_and_no_slot_is_left_unmade(sizes, per_probe, gpus, shared):
    nodes = [node(f"n{index}", size) for index, size in enumerate(sizes)]
    shape = SlotShape(per_probe, gpus, shared)
    groups = shape.groups(nodes, {})
    taken = Counter(member.id for group in groups for member in group)
    assert all(len({member.id for member in group}) == per_probe for group in groups)
    assert all(taken[each.id] <= min(each.gpus // gpus, 8 if shared else 1) for each in nodes)
    assert not shape.groups(nodes, taken)
    assert bool(groups) == (shortfall(shape, nodes, []) is None)


def test_a_probe_gets_back_what_our_own_ray_hid_and_keeps_what_the_job_set(tmp_path):
    user = {"HOME": "/home/me", "LD_PRELOAD": "/lib/tcmalloc.so", "MINE": "1"}
    raylet = user | for_own_ray(user, tmp_path)
    assert raylet["HOME"] != user["HOME"]
    assert for_probes(raylet | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}, raylet, {}) == user
    job = {"OMP_NUM_THREADS": "4"}
    assert for_probes(raylet | job, raylet, job) == user | job
