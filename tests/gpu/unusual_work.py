"""Work that CUPTI reports wrongly or not at all, on a real GPU: `unusual_work.py GPUTRACE DIR [NAME ...]`.

It needs nvcc 13, PyTorch and JAX, judges as it goes, and leaves its traces in DIR.
"""

import json
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
TORCH = """
import torch, torch.distributed as distributed
distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
x = torch.randn(256, 256, device="cuda")
torch.nn.Conv2d(3, 8, 3).cuda()(torch.randn(2, 3, 32, 32, device="cuda")).sum().backward()
(x.half() @ x.half()).sort(), torch.linalg.inv(x), torch.fft.fft(x), x @ x
distributed.all_reduce(x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = (x @ x).relu()
    distributed.all_reduce(y, distributed.ReduceOp.AVG)
graph.replay()
torch.cuda.synchronize()
del graph
distributed.destroy_process_group()
print("{}")
"""
JAX = """
import os
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import jax, jax.numpy as jnp
@jax.jit
def step(x, turn):
    for _ in range(4):
        x = jnp.tanh(x @ x)
    x = jax.lax.cond(turn % 2 == 0, lambda x: jnp.sin(x @ x), jnp.cos, x)
    return jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ x), x)
x = jnp.ones((256, 256))
for turn in range(100):
    x = step(x, turn)
x.block_until_ready()
print("{}")
"""
gputrace, folder, *chosen = sys.argv[1:]
scratch = tempfile.TemporaryDirectory()
program = f"{scratch.name}/unusual_work"


class Recording:
    """`ran` is what the program says really ran, and `seen` what the report says."""

    def __init__(self, scenario, options="", command=None, status=0):
        trace = Path(folder) / f"{scenario}{options.replace(' ', '')}.pftrace"
        record = [gputrace, "record", "-o", trace, *options.split(), "--", *(command or [program, scenario])]
        result = subprocess.run(record, capture_output=True, text=True, timeout=120)
        print(f"--- {scenario} {options}\n{result.stdout}{result.stderr}", end="", flush=True)
        assert result.returncode == status
        self.said = result.stderr
        self.ran = json.loads(result.stdout.splitlines()[-1])
        self.report = json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))
        kernels = [kernel for kernel in self.report["kernels"] if not kernel["name"].startswith("Graph ")]
        self.seen = {kernel["name"]: kernel["count"] for kernel in kernels}
        self.is_complete = self.report["complete"] and self.report["unmatched_ops"] == 0

    def assert_exact(self):
        assert self.is_complete
        assert self.seen == self.ran, self.seen
        assert "warning" not in self.said

    def assert_whole(self, graphs, kernels):
        assert self.is_complete
        assert "timed whole" in self.said
        assert (self.report["graphs"], self.seen) == (graphs, kernels), (self.report["graphs"], self.seen)


def loops():
    Recording("loop").assert_whole(5, {"plain": 1})
    Recording("loop", "--step step --skip 1 --steps 2").assert_whole(2, {})


def changing_loops():
    Recording("updated-loop").assert_whole(3, {})
    Recording("loop-beside-a-thread").assert_whole(2000, {"plain": 10000})


def branches():
    Recording("branch").assert_exact()
    Recording("updated-branch").assert_exact()
    window = Recording("branch", "--step step --skip 3 --steps 2")
    assert window.is_complete
    assert window.seen == {"sets_condition": 2, "inner": 2000}, window.seen
    assert window.report["by_range"][0]["gpu_ops"] == 2002


def many_branches():
    Recording("many-branches").assert_whole(6000, {"sets_condition": 3000, "inner": 300000})


def unseen_work():
    for scenario, kernel in [("child-kernel", "parent"), ("device-graph", "launches_graph")]:
        recording = Recording(scenario)
        assert not recording.report["complete"]
        assert f"whatever {kernel} launched" in recording.said


def disabled_node():
    recording = Recording("disabled-node")
    recording.assert_exact()
    assert recording.report["clock_shift_ns"] < 500_000


def unloaded_code():
    Recording("unloaded-code").assert_exact()


def contexts():
    assert Recording("contexts").report["devices"][0]["peak_memory_bytes"] >> 20 == 1024


def stream_holds():
    recording = Recording("stream-holds")
    recording.assert_exact()
    # The host's own time in a call is another cause with the same name.
    queued = [cause for cause in recording.report["causes"] if cause["cause"] == "queued"]
    waited_ms = {cause["name"]: cause["total_ns"] / 1e6 for cause in queued}
    assert 45 < waited_ms["cuLaunchHostFunc"] < 70, waited_ms
    assert waited_ms["cuStreamWaitValue32"] > 50, waited_ms
    assert waited_ms["cuMemPrefetchAsync"] > 0.5, waited_ms


def hang_behind_a_wait():
    [work] = Recording("hang-behind-a-wait", status=137).report["unfinished"]
    assert (work["name"], work["behind"], work["held_by"]) == ("plain", 0, "cuStreamWaitValue32"), work


def torch():
    recording = Recording("torch", command=["python3", "-c", TORCH])
    assert recording.is_complete
    assert "gputrace: warning" not in recording.said


def jax():
    recording = Recording("jax", command=["python3", "-c", JAX])
    assert recording.is_complete
    assert "gputrace: warning" not in recording.said


def passes(check):
    try:
        check()
    except Exception:
        print(f"FAILED {check.__name__}\n{traceback.format_exc()}", flush=True)
        return False
    return True


Path(folder).mkdir(parents=True, exist_ok=True)
nvcc = ["nvcc", "-arch=native", "-rdc=true", HERE / "unusual_work.cu", "-o", program, "-lcuda", "-lcudadevrt", "-ldl"]
subprocess.run(nvcc, check=True)
checks = [jax, torch, loops, changing_loops, branches, many_branches, unseen_work, disabled_node, unloaded_code]
checks += [contexts, stream_holds, hang_behind_a_wait]
checks = [check for check in checks if not chosen or check.__name__ in chosen]
with ThreadPoolExecutor(4) as pool:
    results = list(pool.map(passes, checks))
print(f"{sum(results)} of {len(results)} passed")
sys.exit(0 if all(results) else 1)
