"""Makes the same ranges alone, under torch.profiler and under emit_nvtx, and prints torch.profiler's.

Arguments: the GPU's library, and device.cpp's. The GPU starts before PyTorch is loaded.
"""

import ctypes
import json
import os
import sys
import threading
import time

gpu = ctypes.CDLL(sys.argv[1])
gpu.start()

import torch  # noqa: E402
from torch.profiler import record_function  # noqa: E402

device = ctypes.CDLL(sys.argv[2])
device.has_callbacks.restype = device.is_followed.restype = ctypes.c_bool
while not device.is_followed():
    time.sleep(0.01)
# Any would slow each autograd node, and some each operator.
assert not device.has_callbacks()

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters())
compiled = torch.compile(torch.sin, backend="eager")
loader = torch.utils.data.DataLoader([torch.ones(2)])


def nested():
    with record_function("outer, with a comma"):
        for batch in loader:
            with record_function("inner"):
                gpu.launch()
                model(compiled(batch)).sum().backward()
            optimizer.step()


def unusual():
    first, second, third = map(record_function, ["first", "second", "third"])
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    third.__enter__()
    thread = threading.Thread(target=third.__exit__, args=[None] * 3)
    thread.start()
    thread.join()
    second.__exit__(None, None, None)


def twice():
    agent = ctypes.CDLL(os.environ["GPUTRACE_MOCK_INJECTION_PATH"])
    with record_function("ours first"):
        agent.gputrace_range_push(b"ours first", None)
        agent.gputrace_range_pop()
    agent.gputrace_range_push(b"theirs first", None)
    marked("theirs first", gpu.launch)
    agent.gputrace_range_pop()
    marked("theirs first", gpu.launch)


def marked(name, body):
    with record_function(name):
        body()


nested()
marked("alone", nested)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
    marked("profiled", nested)
profiler.export_chrome_trace("profiler.json")
# What emit_nvtx does, but for its waiting for the GPU.
options = [False] * 5 + [torch._C._profiler._ExperimentalConfig()]
torch.autograd._enable_profiler(torch.autograd.ProfilerConfig(torch.autograd.ProfilerState.NVTX, *options), set())
marked("emitted", nested)
torch.autograd._disable_profiler()
marked("unusual", unusual)
marked("twice", twice)
# The peak is one of many quick reports, and reserves nothing anew.
device.reserve(200)
for size in [*range(1, 50), 101, *range(1, 50)]:
    device.allocate(2, size)
    device.allocate(2, -size)
# A forked worker has the callbacks too.
assert len(list(torch.utils.data.DataLoader([1, 2], num_workers=1, multiprocessing_context="fork"))) == 2

with open("profiler.json") as file:
    events = sorted((event for event in json.load(file)["traceEvents"] if event["ph"] == "X"), key=lambda e: e["ts"])
print(json.dumps([e["name"] for e in events if e["cat"] == "user_annotation" or "Compiled Region" in e["name"]][1:]))
