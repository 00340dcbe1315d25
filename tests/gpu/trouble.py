"""Deaths, hangs, faults and windows on a real GPU: `trouble.py GPUTRACE DIR [NAME ...]`.

It needs nvcc and PyTorch, judges as it goes, and leaves its traces in DIR.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from older_cupti import cupti_12

HERE = Path(__file__).resolve().parent
RANK = """
import os, signal, time, torch
values = torch.ones(1000, device="cuda")
for _ in range(100):
    values += 1
torch.cuda.synchronize()
while not os.path.exists("all_traced"):
    time.sleep(0.1)
if os.environ["RANK"] == "2":
    os.kill(os.getpid(), signal.SIGKILL)
"""
gputrace = os.path.abspath(sys.argv[1])
out = Path(sys.argv[2]).resolve()
chosen = sys.argv[3:]


def start(name, options, command):
    line = f"exec {gputrace} record -o {out}/{name}.pftrace {options} -- {command}"
    return subprocess.Popen(line, shell=True, stdout=subprocess.PIPE, text=True)


def record(name, options, command):
    return start(name, options, command).wait(timeout=120)


def report(name):
    """With each kernel's count under its bare name."""
    found = json.loads(subprocess.check_output([gputrace, "report", "--json", out / f"{name}.pftrace"]))
    return found | {"counts": {kernel["name"].split("(")[0]: kernel["count"] for kernel in found["kernels"]}}


def expect(found, expected):
    assert found == expected, f"{found}, not {expected}"


def wait_until(what, condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {limit_s} s waiting until {what}"
        time.sleep(0.1)


def killed():
    expect(record("killed", "", "./storm killed 20000"), 137)
    expect(report("killed")["counts"], {"empty_kernel": 20_000, "warm_up_kernel": 1000})


def stall():
    recording = start("stall", "--dump-on stall:1s", "./storm stall 20000")
    expect(recording.wait(timeout=60), 0)
    work = report("stall.dump1")["unfinished"][0]
    whole = report("stall")
    expect((work["name"], work["behind"], work["stuck_ns"] > 5e8), ("stalling_kernel(long long)", 5, True))
    expect((whole["complete"], sum(whole["counts"].values())), (True, 21_008))


def fault():
    record("fault", "", "./storm fault 20000")
    suspects = [suspect["name"] for suspect in report("fault")["faults"][0]["suspects"]]
    assert "trapping_kernel(bool)" in suspects, suspects


def cycles(name="cycles", options=""):
    expect(record(name, f"--capture-range cuda-profiler --flush-period 5ms {options}", "./cycles 500"), 0)
    found = report(name)
    expect((found["complete"], len(found["processes"][0]["windows"])), (True, 500))
    expect(found["counts"], {"early_kernel": 5000, "late_kernel": 5000})


def older_cycles():
    """CUPTI 12 can deadlock as its kernel records are switched off."""
    cycles("older-cycles", f"--cupti {cupti_12()}")


def options():
    """Each changes what CUPTI is asked for as a window opens, with a graph from before it."""
    cases = {"--graphs whole": 40, "--kinds +sync --trace all --stacks all": 480}
    cases |= {f"{option} --cupti {cupti_12()}": work for option, work in cases.items()} | {"--sample-metrics": 480}
    outcomes = {}
    for number, option in enumerate(cases):
        status = record(f"options{number}", f"--capture-range cuda-profiler --flush-period 5ms {option}", "./cycles 20")
        found = report(f"options{number}")
        outcomes[option] = (status, found["complete"], found["unmatched_ops"], found["gpu_ops"] + found["graphs"])
    expect(outcomes, {option: (0, True, 0, work) for option, work in cases.items()})


def orders():
    recording = start("orders", "--paused", "./cycles -1")
    recording.stdout.readline()
    try:
        for command in ["start", "stop"] * 15:
            subprocess.run([gputrace, command, str(recording.pid)], check=True, stderr=subprocess.DEVNULL)
            time.sleep(0.1)
    finally:
        Path("enough").touch()
    expect(recording.wait(timeout=60), 0)
    found = report("orders")
    expect((found["complete"], found["unmatched_ops"], found["gpu_ops"]), (True, 0, 12 * found["calls"]))
    expect(len(found["processes"][0]["windows"]), 15)


def heavy():
    """Its buffers are held back for long, so nearly all of its kernels are read early and then checked."""
    expect(record("heavy", "", f"env HEAVY=1 python3 {HERE}/../../bench/yardstick/train.py 40"), 0)
    expect(report("heavy")["gaps"], [])


def torchrun():
    Path("rank.py").write_text(RANK)
    recording = start("torchrun", "", "torchrun --standalone --nproc-per-node 4 rank.py")

    def every_rank_is_traced():
        dump = [gputrace, "dump", str(recording.pid), "-o", out / "torchrun.dump.pftrace"]
        has_dumped = subprocess.run(dump, capture_output=True).returncode == 0
        return has_dumped and (out / "torchrun.dump.pftrace").exists() and len(report("torchrun.dump")["devices"]) == 4

    try:
        wait_until("every rank's kernels are in the trace", every_rank_is_traced)
    finally:
        Path("all_traced").touch()
    recording.wait(timeout=120)
    found = report("torchrun")
    expect(sorted(device["rank"] for device in found["devices"]), [0, 1, 2, 3])
    assert any("(rank 2) died" in gap for gap in found["gaps"]), found["gaps"]


out.mkdir(parents=True, exist_ok=True)
for earlier in out.glob("*.dump*"):
    earlier.unlink()
failures = 0
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    compilers = f"nvcc -arch=native {HERE}/cycles.cu -o cycles & {HERE}/../../bench/yardstick/build.sh . && wait $!"
    subprocess.run(compilers, shell=True, check=True)
    for case in [killed, stall, fault, cycles, older_cycles, options, orders, heavy, torchrun]:
        if case.__name__ in chosen or not chosen:
            try:
                case()
                print(f"PASSED {case.__name__}", flush=True)
            except Exception as error:  # The other cases are still worth their GPU time.
                failures += 1
                print(f"FAILED {case.__name__}: {error!r}", flush=True)
sys.exit(failures > 0)
