"""What the hook sees going into real torch models, and that torch.compile does not notice."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

STYLES = """
import copy, json, pickle, torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint
from autotune.hook.inputs import ModelInputs

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(9, 2), nn.Linear(2, 1))

    def forward(self, input_ids, mask=None):
        return self.body(input_ids["x"] if isinstance(input_ids, dict) else input_ids).sum()

def evaluating(net):
    def loss(x):
        with torch.no_grad():
            net(x[:1])
        return net(x)
    return loss

def breaking(net):
    plain = torch.compiler.disable(lambda x: net(x))
    def loss(x):
        x = x + 0
        torch._dynamo.graph_break()
        return net(x) + plain(x)
    return torch.compile(loss, backend="eager")

def in_place(net):
    net.compile(backend="eager", fullgraph=True)
    return net

styles = {
    "plain": lambda net: net,
    "keywords": lambda net: lambda x: net(mask=torch.ones(7), input_ids=x),
    "a batch as a dict": lambda net: lambda x: net({"name": "a", "x": x}),
    "layer by layer": lambda net: lambda x: net.body[1](net.body[0](nn.Identity()(x))).sum(),
    "evaluating": evaluating,
    "recomputing": lambda net: lambda x: checkpoint(net, x, use_reentrant=False),
    "compiled": lambda net: torch.compile(net, backend="eager", fullgraph=True),
    "compiled in place": in_place,
    "compiled function": lambda net: torch.compile(lambda x: net(x), backend="eager", fullgraph=True),
    "graph break": breaking,
}
found, pristine = {}, nn.Module.__call__
for name, style in styles.items():
    torch._dynamo.reset()
    net, x = Net(), torch.ones(3, 5, dtype=torch.long)
    loss = style(net)
    loss(x).backward()
    before, inputs = copy.deepcopy(counters), ModelInputs(torch)
    for _ in range(6):
        loss(x).backward()
        loss(x).backward()
        counts = inputs.take()
    pickle.dumps(net)
    untouched = [counters == before, nn.Module.__call__ is pristine]
    found[name] = [counts.get("samples"), counts.get("tokens"), *untouched]
    inputs._unwrap()
print(json.dumps(found))
"""


def test_the_models_input_is_counted_once_and_nothing_is_compiled_again():
    found = json.loads(subprocess.check_output([sys.executable, "-c", STYLES]))
    assert found.pop("compiled function") == [None, None, True, True]
    assert found == {name: [6, 30, True, True] for name in found} and len(found) == 9
