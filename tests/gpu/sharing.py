"""Runs programs with profilers of their own untraced, under `record` and under the library, and compares.

`sharing.py GPUTRACE FOLDER [CASE...]` needs a GPU, nvcc, PyTorch, Triton and JAX. A case is named as in the output.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TOLERANCE = 0.05
PLANS = [(framework, plan) for plan in ("middle", "first", "cycles") for framework in ("torch", "proton", "jax")]
PLANS += [("torch", "graphs"), ("proton", "graphs")]
# Steps of tests/standin/own_profiler.cpp, and how many kernels they launch.
STEPS = {
    "middle": ("cuda 1000 start 1000 stop 1000", 3000),
    "first": ("start cuda 1000 stop 1000", 2000),
    "cycles": ("cuda " + "start 20 stop 20 " * 50, 2000),
    "running": ("cuda start 100 slow stop 100", 201),
}


class Checks:
    def __init__(self, gputrace: Path, folder: Path) -> None:
        self.gputrace = gputrace
        self.folder = folder
        self.environment = os.environ | {"PYTHONPATH": str(folder), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def run(self, name: str, *command: str | Path) -> str:
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=180, check=False)
        (self.folder / f"{name}.log").write_text(done.stdout + done.stderr)
        assert done.returncode == 0, f"{name} exited with {done.returncode}: {done.stderr[-800:]}"
        return done.stdout

    def prepare(self) -> None:
        shutil.copytree(HERE / "../../python/gputrace", self.folder / "gputrace", dirs_exist_ok=True)
        self.run("library", self.gputrace, "library", self.folder / "gputrace")
        wheel = Path(sysconfig.get_path("purelib")) / "nvidia/cu13"
        flags = [f"-Xcompiler=-idirafter,{wheel}/include", f"-L{wheel}/lib", f"-Xlinker=-rpath={wheel}/lib"]
        flags += ["-l:libcupti.so.13", "-ldl", "-x", "cu"]
        source = HERE / "../standin/own_profiler.cpp"
        self.run("nvcc", "nvcc", "-arch=native", "-std=c++17", *flags, source, "-o", self.folder / "own_profiler")

    def record(self, name: str, *command: str | Path) -> str:
        return self.run(name, self.gputrace, "record", "-o", self.folder / f"{name}.pftrace", "--", *command)

    def check_trace(self, name: str, kernel: str, launched: int) -> float:
        """Returns the kernel's mean nanoseconds."""
        trace = self.folder / f"{name}.pftrace"
        report = json.loads(self.run(f"{name}-report", self.gputrace, "report", "--json", trace))
        rows = [row for row in report["kernels"] if kernel in row["name"]]
        count = sum(row["count"] for row in rows)
        assert count == launched, f"{name} has {count} kernels of {launched}"
        assert (report["complete"], report["unmatched_ops"]) == (True, 0), f"{name} is not whole"
        return float(sum(row["total_ns"] for row in rows) / count)

    def python(self, framework: str, plan: str) -> str:
        name = f"{framework}-{plan}"
        command = [sys.executable, str(HERE / "own_profilers.py"), framework, plan]
        outputs = {
            "untraced": self.run(name, *command),
            "record": self.record(f"{name}-record", *command),
            "library": self.run(f"{name}-library", *command, self.folder / f"{name}-library.pftrace"),
        }
        seen: dict[str, Any] = {way: json.loads(output.splitlines()[-1]) for way, output in outputs.items()}
        untraced = seen.pop("untraced")
        mean = untraced["ns"] / untraced["kernels"]
        line = f"{untraced['kernels']} kernels of {mean:.0f} ns"
        for way, traced in seen.items():
            difference = f"{way}: {traced}, but untraced {untraced}"
            assert (traced["kernels"], traced["names"]) == (untraced["kernels"], untraced["names"]), difference
            # Untraced, Proton misses the ranges of a library that used NVTX before it started.
            assert set(traced["scopes"]) >= set(untraced["scopes"]), difference
            ratios = traced["ns"] / untraced["ns"], self.check_trace(f"{name}-{way}", "sin", traced["launched"]) / mean
            line += f"; under {way}, its own are {ratios[0]:.3f} times as long, and the trace's {ratios[1]:.3f}"
            assert all(abs(ratio - 1) <= TOLERANCE for ratio in ratios), line
        return line

    def native(self, style: str, plan: str) -> str:
        name = f"native-{style}-{plan}"
        steps, launched = STEPS[plan]
        command = [str(self.folder / "own_profiler"), style, *steps.split()]
        untraced, traced = self.run(name, *command), self.record(f"{name}-record", *command)
        self.check_trace(f"{name}-record", "spin", launched)
        for expected, found in zip(untraced.split(), traced.split(), strict=True):
            figure, value = expected.split("=")
            slack = TOLERANCE * int(value) if figure == "mean_us" else 0
            assert abs(int(found.split("=")[1]) - int(value)) <= slack, f"{found}, but untraced {expected}"
        return traced.splitlines()[0]

    def case(self, name: str) -> bool:
        *kind, plan = name.split("-")
        try:
            line = self.native(kind[1], plan) if kind[0] == "native" else self.python(kind[0], plan)
        except (AssertionError, ArithmeticError, ValueError, subprocess.TimeoutExpired) as failure:
            print(f"FAILED {name}: {failure!r}", flush=True)
            return False
        print(f"ok {name}: {line}", flush=True)
        return True


def main() -> None:
    gputrace, folder = (Path(argument).resolve() for argument in sys.argv[1:3])
    folder.mkdir(parents=True, exist_ok=True)
    checks = Checks(gputrace, folder)
    checks.prepare()
    cases = [f"{framework}-{plan}" for framework, plan in PLANS]
    cases += [f"native-{style}-{plan}" for style in ("kineto", "xla", "proton") for plan in STEPS]
    # Only the Python cases take turns on the GPU. The others would disturb each other's durations.
    with ThreadPoolExecutor(int(os.environ.get("AT_ONCE", "1"))) as pool:
        sys.exit(not all(list(pool.map(checks.case, sys.argv[3:] or cases))))


if __name__ == "__main__":
    main()
