"""Checks that `watch` counts every launch and harms nothing: `watch.py GPUTRACE FOLDER [CASE...]`.

It leaves each case's trace and output in FOLDER. CUDARC names the cudarc example, and PLANTED a folder of further CUDA
programs and own_profiler.py. JOBS cases run at a time.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Lock

HERE = Path(__file__).resolve().parent
YARDSTICK = HERE.parents[1] / "bench/yardstick"
gputrace, folder, *chosen = sys.argv[1:]
gputrace = os.path.abspath(gputrace)
out = Path(folder).resolve()
scratch = tempfile.TemporaryDirectory()
build = Path(scratch.name)
planted = os.environ.get("PLANTED")
locks = {}


def run(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace", timeout=200)


@cache
def run_once(command):
    result = run(command)
    assert result.returncode == 0, result.stderr


def built(command):
    with locks.setdefault(command, Lock()):
        run_once(command)


def compiled(source, flags=""):
    program = build / f"{Path(source).stem}{len(flags)}"
    built(f"nvcc -std=c++17 -arch=native {source} {flags} -lcuda -o {program}")
    return program


def watched(name, command, options="", before=""):
    trace = out / f"watch-{name}.pftrace"
    result = run(f"{before} {gputrace} watch -o {trace} {options} -- {command}")
    (out / f"watch-{name}.txt").write_text(result.stdout + result.stderr + run(f"{gputrace} report {trace}").stdout)
    return result, json.loads(run(f"{gputrace} report --json {trace}").stdout)


def launches(report):
    return sum(row["count"] for row in report["kernels"])


def counted(command, name):
    """The floor, which shares no code with gputrace, has CUPTI count the kernels of the very same process."""
    built(f"{YARDSTICK}/build.sh {build}")
    floor = f"env CUDA_INJECTION64_PATH={build}/floor.so FLOOR=gpu,whole-graph,flush"
    result, report = watched(name, f"{floor} {command}", "--ring 10m")
    truth = sum(map(int, re.findall(r"floor: kernels=(\d+)", result.stderr)))
    return {
        "it succeeds": result.returncode == 0,
        f"{launches(report)} launches are CUPTI's {truth}": launches(report) == truth > 0,
        "the trace is complete": report["complete"],
    }


def unchanged(command, name, options="--sample 1", before="", is_complete=True):
    alone = run(f"{before} {command}")
    result, report = watched(name, command, options, before)
    return {
        f"{result.stdout!r} is {alone.stdout!r}": result.stdout == alone.stdout != "",
        f"it exits with {alone.returncode}": result.returncode == alone.returncode,
        "launches are counted": report["gpu_ops"] + report["graphs"] > 0,
        f"complete is {is_complete}": report["complete"] == is_complete,
    }


def scenario(which, name, flags="", **options):
    return unchanged(f"{compiled(HERE / 'watch_unharmed.cu', flags)} {which}", name, **options)


def planted_program(source, arguments, name, before=""):
    program = compiled(f"{planted}/cuda/{source}.cu", f"-rdc=true -lcudadevrt -ldl -I{planted}/cuda")
    return unchanged(f"{program} {arguments}", name, before=before)


def in_steps(name):
    """It takes its ranges from the library, in its own folder."""
    built(f"{gputrace} library {build}")
    return planted_program("while_in_steps", "1000", name, before=f"cd {build};")


def under_nsys(name):
    nsys = shutil.which("nsys") or next(Path("/opt/nvidia/nsight-compute").glob("*/host/target-linux-x64/nsys"))
    profile = f"{nsys} profile -t cuda,nvtx -s none --cpuctxsw=none -f true -o {build}/nsys"
    result, report = watched(name, f"{compiled(HERE / 'watch_unharmed.cu')} plain", before=profile)
    return {
        "it succeeds": result.returncode == 0 and "runs=5000" in result.stdout,
        "every launch is counted": launches(report) == 5000,
        "Nsight Systems writes its file": any(build.glob("nsys.*")),
    }


def after_copies(how, name):
    """The program's kernels are all alike, whatever they follow."""
    result, report = watched(name, f"{compiled(HERE / 'watch_shared.cu')} {how}", "--sample 1")
    medians = {row["name"]: row["median_ns"] or 0 for row in report["kernels"] if row["name"].startswith("after_")}
    usual_ns = medians["after_kernel"]
    [graph] = [row for row in report["by_graph"] if row["name"] == "Graph 2"]
    return {
        "every kernel ran": result.stdout == f"kernels={len(medians)}\n",
        f"two short kernels after a copy take {graph['median_ns']} ns as a graph": graph["median_ns"] < 10_000,
        **{f"{kernel} takes {usual_ns} ns, not {ns}": abs(ns - usual_ns) <= 1500 for kernel, ns in medians.items()},
    }


def killed(name):
    result, report = watched(name, f"{compiled(HERE / 'watch_unharmed.cu')} killed")
    return {"it exits as killed": result.returncode == 137, "its launches are there": launches(report) == 5000}


def exits_at_window(delay_s, name):
    """The program ends that long after `start`: while CUPTI loads, or inside the window."""
    trace = out / f"watch-{name}.pftrace"
    command = [gputrace, "watch", "-o", trace, "--", compiled(HERE / "watch_unharmed.cu"), "until-told"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as job:
        job.stdout.readline()
        with subprocess.Popen([gputrace, "start", str(job.pid)], stderr=subprocess.DEVNULL):
            time.sleep(delay_s)
            output = job.communicate(timeout=100)[0]
    (out / f"watch-{name}.txt").write_text(output)
    report = json.loads(run(f"{gputrace} report --json {trace}").stdout)
    return {
        "it succeeds": job.returncode == 0,
        f"it made {launches(report)} launches": f"runs={launches(report)} " in output,
        "the trace is complete": report["complete"],
    }


def switches(name):
    result, _ = watched(name, f"{compiled(HERE / 'watch_unharmed.cu')} switches")
    exported = build / f"{name}.json"
    run(f"{gputrace} export {out}/watch-{name}.pftrace -o {exported}")
    calls = [event for event in json.loads(exported.read_text())["traceEvents"] if "LaunchKernel" in event["name"]]
    calls.sort(key=lambda call: call["ts"])
    contexts = ["own"] * 1000 + ["primary"] * 500 + ["own"] * 500 + ["primary"] * 500
    untimed = [call["args"].get("unsampled") for call in calls]
    pairs = {(context, work["stream"]) for context, work in zip(contexts, untimed, strict=True) if work}
    return {
        "it succeeds": result.returncode == 0,
        "each launch has its own context's stream": len(pairs) == len({stream for _, stream in pairs}) == 2,
    }


def dumps_of(name):
    dumps = out.glob(f"watch-{name}.*dump*.pftrace")
    text = "".join(run(f"{gputrace} report {dump}").stdout for dump in sorted(dumps)[-1:])
    (out / f"watch-{name}-dump.txt").write_text(text)
    return text


def stall(name):
    watched(name, f"{compiled(HERE / 'watch_unharmed.cu')} stall", "--dump-on stall:1s")
    return {"a dump names the kernel": "spin" in dumps_of(name)}


def stalled_rank(name):
    launcher = f"{sys.executable} -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    result, _ = watched(name, f"env STALL=14 {launcher} {HERE}/collectives.py ddp 1")
    text = dumps_of(name)
    return {
        "it succeeds": result.returncode == 0,
        "a dump names the collective and the rank": all(
            part in text.split("\n\n")[0] for part in ["all_reduce", "rank 1"]
        ),
    }


def cases():
    python = sys.executable
    found = {"stalled-rank": stalled_rank, "train": partial(counted, f"{python} {YARDSTICK}/train.py 5")}
    found["heavy"] = partial(counted, f"env HEAVY=1 {python} {YARDSTICK}/train.py 2")
    for workload in ["decode", "graphed", "jax", "resnet"]:
        found[workload] = partial(counted, f"{python} {YARDSTICK}/workloads.py {workload} 3")
    for workload in ["triton", "cupy"]:
        found[workload] = partial(counted, f"{python} {HERE}/workloads.py {workload}")
    if cudarc := os.environ.get("CUDARC"):
        found["cudarc"] = partial(counted, cudarc)
    for profiler in ["torch-profiler", "proton", "jax-profiler"] if planted else []:
        command = f"env XLA_PYTHON_CLIENT_PREALLOCATE=false {python} {planted}/own_profiler.py {profiler}"
        found[profiler] = partial(unchanged, command, options="")
    for which in ["captures", "lazy", "stops", "meetings", "meetings-after-copies", "contexts", "threads"]:
        found[which] = partial(scenario, which)
    found |= {
        "errors": partial(scenario, "errors", is_complete=False),
        "blocking": partial(scenario, "plain", before="CUDA_LAUNCH_BLOCKING=1"),
        "one-queue": partial(scenario, "meetings", before="CUDA_DEVICE_MAX_CONNECTIONS=1"),
        "per-thread": partial(scenario, "plain", flags="--default-stream per-thread"),
        "after-copies": partial(after_copies, "alone"),
        "after-copies-shared": partial(after_copies, "shared"),
        "switches": switches,
        "nsys": under_nsys,
        "killed": killed,
        "stall": stall,
    }
    for delay_ms in [10, 30, 50, 70, 100, 130, 160, 200, 250, 300, 400, 600, 1000, 3000]:
        found[f"exit-after-{delay_ms}ms"] = partial(exits_at_window, delay_ms / 1000)
    programs = ["while_node 10000", "child_kernels", "device_graphs", "device_graphs tail", "disabled_node"]
    programs += ["unloaded_code", "unloaded_code lib", "context_memory", "exec true"]
    for program in programs if planted else []:
        source, _, arguments = program.partition(" ")
        found[program.replace(" ", "-")] = partial(planted_program, source, arguments)
    return found | ({"while_in_steps": in_steps} if planted else {})


def check(name, case):
    try:
        wrong = [claim for claim, holds in case(name).items() if not holds]
    except (AssertionError, OSError, ValueError, subprocess.TimeoutExpired) as error:
        wrong = [f"it runs ({error!r})"]
    print(f"{name}: " + ("; ".join(f"NOT TRUE: {claim}" for claim in wrong) or "ok"), flush=True)
    return not wrong


with ThreadPoolExecutor(int(os.environ.get("JOBS", "1"))) as pool:
    wanted = {name: case for name, case in cases().items() if name in chosen or not chosen}
    sys.exit(not all(list(pool.map(check, wanted, wanted.values()))))
