"""Runs a script under torch.profiler with its Python stacks, and with SHAPES=1 its shapes: `profiled.py SCRIPT ...`.

It leaves without stopping the profiler, which would take minutes and is no part of a step's time.
"""

import os
import runpy
import sys

import torch

del sys.argv[0]
torch.profiler.profile(with_stack=True, record_shapes=bool(os.environ.get("SHAPES"))).start()
runpy.run_path(sys.argv[0], run_name="__main__")
sys.stdout.flush()
os._exit(0)
