"""A CUPTI 12, beside the 13 that PyTorch loads. Triton's wheel brings it."""

import importlib.util
from pathlib import Path


def cupti_12():
    return Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/lib/cupti/libcupti.so.12"
