"""Jobs for pytorch.py: `pytorch_workloads.py shapes|custom|profilers`. The last line of output is what is right."""

import contextlib
import json
import sys

import torch
import triton
import triton.language as tl
from torch import nn
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode


def shapes():
    """Planted: a product with 50,257 columns. Gives the arithmetic of a step by PyTorch's own count."""

    def new(*shape):
        return torch.randn(*shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    hidden, words, image, filters = new(8192, 1024), new(1024, 50257), new(32, 64, 56, 56), new(128, 64, 3, 3)
    square, query = new(1024, 4096), new(4, 16, 1024, 64)
    backends = nn.attention.SDPBackend

    def step():
        results = [hidden @ words, hidden @ square, nn.functional.conv2d(image, filters, stride=2, padding=1)]
        for backend in [backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION, backends.CUDNN_ATTENTION]:
            with nn.attention.sdpa_kernel(backend):
                results.append(nn.functional.scaled_dot_product_attention(query, query, query))
        torch.autograd.backward(results, [result.detach() for result in results])
        torch.cuda.synchronize()

    with FlopCounterMode(display=False) as counter:
        step()
    for _ in range(11):
        step()
    return 12 * counter.get_total_flops()


@triton.jit
def double_kernel(pointer, size: tl.constexpr):
    places = pointer + tl.arange(0, size)
    tl.store(places, 2 * tl.load(places))


@torch.library.custom_op("planted::double", mutates_args=["x"])
def double(x: torch.Tensor) -> None:
    double_kernel[(1,)](x, 256)


def custom():
    model = nn.Sequential(nn.Linear(256, 256), nn.Sequential(nn.Linear(256, 512), nn.GELU())).cuda()
    inputs = torch.ones(256, 256, device="cuda")
    for _ in range(10):
        double(inputs)
        double_kernel[(1,)](inputs, 256)
        model(inputs).sum().backward()
        checkpoint(model, inputs, use_reentrant=False).sum().backward()


def profilers():
    x = torch.ones(512, 256, device="cuda")
    for way in [contextlib.nullcontext, torch.profiler.profile, lambda: torch.autograd.profiler.emit_nvtx(True, True)]:
        with way():
            for _ in range(5):
                with record_function("step"):
                    x.T @ x
    torch.cuda.synchronize()


print(json.dumps(globals()[sys.argv[1]]()))
