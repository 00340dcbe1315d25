"""Checks what gputrace learns from PyTorch and XLA on an NVIDIA GPU: `pytorch.py GPUTRACE PLANTED FOLDER [NAME ...]`.

PLANTED holds the programs with known answers. Each case leaves its trace and its reports in FOLDER.
"""

import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

gputrace, planted, folder, *chosen = sys.argv[1:]
WORKLOADS = Path(__file__).with_name("pytorch_workloads.py")


def shell(command):
    return subprocess.run(f"timeout 200 {command}", shell=True, capture_output=True, text=True, errors="replace")


def trace(name, options, program):
    """Returns the report, and the program's output."""
    path = f"{folder}/{name}.pftrace"
    run = shell(f"{gputrace} {options} -o {path} -- python3 {program}")
    tables = ["", "--by module", "--by shape", "--by op", "--by stack", "--by range"]
    shown = "\n".join(shell(f"{gputrace} report {path} {table}").stdout for table in tables)
    Path(folder, f"{name}.txt").write_text(run.stdout + run.stderr[-3000:] + shown)
    report = json.loads(shell(f"{gputrace} report --json {path}").stdout)
    assert (report["complete"], report["notices"]) == (True, [])
    return report, run.stdout


def row(rows, key, value):
    return next(row for row in rows if row[key] == value)


def line_of(script, code):
    lines = Path(planted, script).read_text().splitlines()
    return f"{script}:{next(number for number, line in enumerate(lines, 1) if code in line)}"


def window():
    report, _ = trace("window", "record --step step --skip 10 --steps 20", f"{planted}/slow_host.py 30")
    assert [steps["name"] for steps in report["steps"]] == ["step"]
    assert row(report["by_range"], "name", "step")["count"] == 20
    assert row(report["by_range"], "name", "Optimizer.step#AdamW.step")["count"] == 20


def watched():
    report, _ = trace("watched", "watch --max-dumps 0", f"{planted}/slow_host.py 30")
    assert [(steps["name"], steps["count"]) for steps in report["steps"]] == [("step", 63)]
    assert 0 < report["devices"][0]["peak_allocated_bytes"] <= report["devices"][0]["peak_reserved_bytes"]


def leak(name="leak", options=""):
    report, _ = trace(name, f"record {options}", f"{planted}/leak.py")
    growth, failure = (row(report["findings"], "kind", kind) for kind in ["memory_growth", "out_of_memory"])
    assert "tensors' memory on GPU 0 grows by 256 MiB a step" in growth["text"], growth
    assert "of 1.00 TiB failed" in failure["text"], failure
    return growth["line"], failure["line"], report["memory_holders"]


def leaking_line():
    growth, failure, holders = leak("leaking-line", "--stacks all")
    line = line_of("leak.py", "kept.append")
    assert (growth, failure) == (line, line_of("leak.py", "1 << 40"))
    assert [(held["when"], held["lines"][0]["line"]) for held in holders] == [("peak", line), ("failure", line)]
    assert holders[1]["lines"][0]["bytes"] == 30 << 28


def eager():
    report, _ = trace("eager", "record --stacks all --shapes", f"{planted}/decode.py eager")
    assert report["steady"]["by_module"][0]["name"] == "LlamaForCausalLM.model.layers.5.mlp"


def compiled():
    report, _ = trace("compiled", "record --stacks all --shapes", f"{planted}/decode.py compiled")
    # Seven products come before each layer's, and its MLP has the last three.
    nodes = {
        node for module in report["steady"]["by_module"][:2] for node in module["path"][-1].replace(",", "").split()
    }
    assert {"linear_39", "linear_40"} <= nodes, nodes
    wide = row(report["by_shape"], "shapes", [[1, 90112], [90112, 1024], [1, 1024]])
    assert wide["gpu_ops"] == 2 * wide["count"] > 360, wide
    assert any(each["name"].startswith("Torch-Compiled Region") for each in report["by_range"])
    assert report["steps"][0]["inferred"]


def flax():
    report, _ = trace("flax", "record", f"{planted}/flax_step.py")
    assert report["steady"]["by_module"][0]["name"].endswith("layers_2/costly")


def shapes():
    report, output = trace("shapes", "record --shapes", f"{WORKLOADS} shapes")
    rated = [each for each in report["by_shape"] if each["tflops"]]
    flops = sum(each["tflops"] * each["total_ns"] * 1e3 for each in rated)
    assert abs(flops / json.loads(output.splitlines()[-1]) - 1) < 0.001, flops
    assert all(0 < each["peak_pct"] < 100 for each in rated)
    assert "50257" in row(report["findings"], "kind", "slow_shape")["remedy"]


def custom():
    report, _ = trace("custom", "record --stacks all", f"{WORKLOADS} custom")
    assert [row(report["by_op"], "name", name)["gpu_ops"] for name in ["planted::double", "double_kernel"]] == [10, 10]
    inner = row(report["by_module"], "name", "Sequential.1")
    assert [layer["backward_ns"] > 0 for layer in inner["layers"]] == [True, True]


def profilers():
    report, _ = trace("profilers", "record", f"{WORKLOADS} profilers")
    assert [each["count"] for each in report["by_range"] if each["name"].startswith("step")] == [15]
    assert [(each["shapes"], each["count"]) for each in report["by_shape"]] == [([[256, 512], [512, 256]], 5)]


def passes(check):
    try:
        check()
    except (AssertionError, LookupError, StopIteration, TypeError, ValueError):
        print(f"{check.__name__}: FAILED\n{traceback.format_exc()}", flush=True)
        return False
    print(f"{check.__name__}: ok", flush=True)
    return True


checks = [window, watched, leak, leaking_line, eager, compiled, flax, shapes, custom, profilers]
checks = [check for check in checks if not chosen or check.__name__ in chosen]
Path(folder).mkdir(parents=True, exist_ok=True)
with ThreadPoolExecutor(len(checks)) as pool:
    sys.exit(not all(list(pool.map(passes, checks))))
