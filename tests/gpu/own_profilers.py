"""Jobs that start a profiler of their own: `own_profilers.py torch|proton|jax PLAN [TRACE]`.

PLAN is `middle` (work, the profiler, work), `first` (the profiler before any work, and before a recording), `cycles`
(50 times `middle`) or `graphs` (`middle` with graphs and ranges). With TRACE, it records itself through the library.
The last line of its output says what its profiler saw, and how many kernels a trace must have.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import gzip
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

# Each kernel's name, count and total nanoseconds, as the profiler saw them.
seen: dict[str, list[float]] = {}
scopes: set[str] = set()


def count(name: str, kernels: int, ns: float) -> None:
    totals = seen.setdefault(name, [0, 0.0])
    totals[0] += kernels
    totals[1] += ns


@contextlib.contextmanager
def torch_profiler() -> Iterator[None]:
    import torch

    with torch.profiler.profile() as profiler:
        yield
    for event in profiler.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            count(event.name, 1, event.device_time * 1000)
        elif event.kernels and event.name.startswith("aten::"):
            scopes.add(event.name)


@contextlib.contextmanager
def proton_profiler() -> Iterator[None]:
    import triton.profiler as proton

    def walk(node: dict[str, Any]) -> None:
        if node["metrics"].get("count"):
            count(node["frame"]["name"], node["metrics"]["count"], node["metrics"]["time (ns)"])
        elif node["children"]:
            scopes.add(node["frame"]["name"])
        for child in node["children"]:
            walk(child)

    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile")
        yield
        proton.finalize()
        with open(f"{folder}/profile.hatchet") as file:
            walk(json.load(file)[0])


@contextlib.contextmanager
def jax_profiler() -> Iterator[None]:
    import jax

    with tempfile.TemporaryDirectory() as folder:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(folder, profiler_options=options):
            yield
        with gzip.open(glob.glob(f"{folder}/**/*.trace.json.gz", recursive=True)[0]) as file:
            for event in json.load(file)["traceEvents"]:
                if "kernel_details" in event.get("args", {}):
                    count(event["name"], 1, event["dur"] * 1000)


def torch_work(with_graph: bool) -> Callable[[int], None]:
    import torch

    x = torch.ones(32 << 20, device="cuda")
    graph = torch.cuda.CUDAGraph()

    def work(steps: int) -> None:
        for _ in range(steps):
            x.sin_()
        torch.cuda.synchronize()

    def work_in_graph(steps: int) -> None:
        graph.reset()
        with torch.cuda.graph(graph):
            for _ in range(steps // 2):
                x.sin_()
        with torch.cuda.nvtx.range("replays"):
            graph.replay()
            graph.replay()
        torch.cuda.synchronize()

    return work_in_graph if with_graph else work


def jax_work() -> Callable[[int], None]:
    import jax
    import numpy as np

    x = jax.device_put(np.ones(32 << 20, np.float32))

    @jax.jit
    def sine(x: Any) -> Any:
        return jax.numpy.sin(x)

    def work(steps: int) -> None:
        y = x
        for _ in range(steps):
            y = sine(y)
        y.block_until_ready()

    return work


def take_the_gpu(framework: str) -> None:
    """Jobs that run side by side would stretch each other's kernels, even by making or destroying a context."""
    for module in {"torch": ["torch._inductor"], "proton": ["torch", "triton.profiler"], "jax": ["jax"]}[framework]:
        importlib.import_module(module)
    fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_EX)


def main(framework: str, plan: str, trace: str | None = None) -> None:
    if trace:
        import gputrace
    take_the_gpu(framework)
    profiler = {"torch": torch_profiler, "proton": proton_profiler, "jax": jax_profiler}[framework]
    cycles, steps = (50, 20) if plan == "cycles" else (1, 1000)
    with contextlib.ExitStack() as recording:

        def begin() -> Callable[[int], None]:
            if trace:
                recording.enter_context(gputrace.record(trace))
            return jax_work() if framework == "jax" else torch_work(plan == "graphs")

        if plan == "first":
            with profiler():
                work = begin()
                work(steps)
        else:
            work = begin()
            for _ in range(cycles):
                work(steps)
                with profiler():
                    work(steps)
        work(steps)
    launched = steps * (2 if plan == "first" else 2 * cycles + 1)
    sines = [totals for name, totals in seen.items() if "sin" in name]
    kernels, ns = (sum(column) for column in zip([0, 0], *sines, strict=True))
    print(
        json.dumps({"kernels": kernels, "ns": ns, "names": len(seen), "scopes": sorted(scopes), "launched": launched})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
