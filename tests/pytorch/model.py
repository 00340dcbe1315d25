"""Runs a model with a launch in each operator, and then leaks. It prints torch.profiler's operators and their inputs.

Arguments: the GPU's library, and device.cpp's. The comments name lines for the tests.
"""

import ctypes
import json
import sys

# First, because HIP needs a newer C++ library than PyTorch would load.
gpu = ctypes.CDLL(sys.argv[1])

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.profiler import record_function  # noqa: E402

device = ctypes.CDLL(sys.argv[2])
gpu.start()
library = torch.library.Library("custom", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x + x, "CPU")


def sinh(x):
    x.exp()  # once
    return x.exp()  # again


# The lines inside it change while one operator runs.
overrides = torch.library.Library("aten", "IMPL")
overrides.impl("sinh", sinh, "CPU")


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = nn.Linear(4, width)
        self.down = nn.Linear(width, 4, bias=False)

    def forward(self, x):
        hidden = self.up(x)  # up
        return nn.Tanh()(self.down(hidden))  # down


def others():
    image = torch.zeros(1, 2, 6, 6, dtype=torch.bfloat16)
    nn.functional.conv2d(image, torch.zeros(3, 2, 3, 3, dtype=torch.bfloat16), stride=2)
    torch.cat([image, image[:, :1]], 1).view(1, 1, 1, 3, 6, 6, 1).sum([0, 1], keepdim=True)
    torch.stack([torch.ops.custom.twice(torch.ones(1))] * 31)
    for _ in range(2):
        image.sinh()
    for dtype in ["uint8", "int8", "int16", "int32", "int64", "half", "double", "bool", "cfloat", "float8_e4m3fn"]:
        torch.empty(2, dtype=getattr(torch, dtype)).view(1, 2)


model, inputs = nn.Sequential(Block(5), Block(7)), torch.ones(3, 4)
# Each is most likely made where the one before was.
doomed = [type(name, (nn.Module,), {"forward": lambda _, x: x.neg()}) for name in ["First", "Second"]]
device.launch_in_operators(gpu.launch)
with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profiler:
    model(inputs).sum().backward()
    others()
    for kind in doomed:
        kind()(inputs)
profiler.export_chrome_trace("profiler.json")

device.allocate(1, 1000)  # weights
# Enough for growth to show even if two thirds of them are taken for start-up.
for step in range(32):
    with record_function("step"):
        device.allocate(2, 300)  # activations
        device.allocate(10 + step, 100)  # leak
        gpu.launch()
        device.allocate(2, -300)
device.fail(1 << 20)  # failure

with open("profiler.json") as file:
    events = sorted((event for event in json.load(file)["traceEvents"] if event["ph"] == "X"), key=lambda e: e["ts"])
operators = [event for event in events if event["name"].startswith(("aten::", "custom::"))]
print(json.dumps([[e["name"], e["args"].get("Input Dims", []), e["args"].get("Input type", [])] for e in operators]))
