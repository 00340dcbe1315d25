"""Allocates after a pause, and makes a range that too many observe. Its arguments are those of ranges.py."""

import ctypes
import sys
import time

gpu = ctypes.CDLL(sys.argv[1])
gpu.start()

from torch.profiler import record_function  # noqa: E402

device = ctypes.CDLL(sys.argv[2])
device.is_followed.restype = ctypes.c_bool
while not device.is_followed():
    time.sleep(0.01)

device.reserve(200)
for _ in range(50):
    device.allocate(1, 1)
    device.allocate(1, -1)
time.sleep(2)
with record_function("after the pause"):
    gpu.launch()
    device.allocate(1, 100)

device.observe_ranges(4)
with record_function("crowded"):
    gpu.launch()
