"""Samples of the host on a real GPU, against planted programs' own figures: `host.py GPUTRACE DIR [NAME ...]`.

It needs PyTorch, torchvision and the GPU to itself, judges as it goes, and leaves its traces in DIR.
COMMAND=watch checks `watch` in place of `record`.
"""

import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

PLANTED = Path(__file__).resolve().parent / "planted"
COMMAND = os.environ.get("COMMAND", "record")
gputrace, folder, *chosen = sys.argv[1:]
failures = []


class Recording:
    """`own` are the program's own figures."""

    def __init__(self, program, *arguments):
        self.source = PLANTED / program
        trace = Path(folder) / f"{'-'.join([COMMAND, self.source.stem, *arguments])}.pftrace"
        quiet = ["--max-dumps", "0"] if COMMAND == "watch" else []
        command = [gputrace, COMMAND, "-o", trace, *quiet, "--", sys.executable, self.source, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        print(f"--- {trace.name}\n{result.stdout}{result.stderr}", end="", flush=True)
        assert result.returncode == 0
        self.own = {name: float(value) for name, value in (pair.split("=") for pair in result.stdout.split())}
        self.report = json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))
        self.first = self.report["findings"][0] if self.report["findings"] else {}

    def line_of(self, text):
        number = next(index for index, line in enumerate(self.source.read_text().splitlines(), 1) if text in line)
        return f"{self.source.name}:{number}"

    def cause(self, kind):
        return next(cause for cause in self.report["causes"] if cause["cause"] == kind)

    def ms_a_step(self, cause):
        return cause["total_ns"] / 1e6 / self.report["steps"][0]["steady_count"]


def expect(what, ours, theirs, within=None):
    is_right = ours == theirs if within is None else abs(ours - theirs) <= within * theirs
    print(f"{'ok' if is_right else 'FAILED'}: {what}: {ours} against {theirs}", flush=True)
    if not is_right:
        failures.append(what)


def vision():
    slow, fast_loader, no_gc = (Recording("vision.py", *fixed) for fixed in ([], ["loader"], ["loader", "gc"]))
    for kind, figure, text in [("data_loader", "loader_s", "next(batches)"), ("gc", "gc_s", "gc.collect()")]:
        cause = slow.cause(kind)
        expect(f"{kind}, ms a step", slow.ms_a_step(cause), slow.own[figure] * 1e3 / slow.own["steps"], 0.15)
        expect(f"{kind}'s line", cause["line"], slow.line_of(text))
    for before, after, kind, text in [
        (slow, fast_loader, "data_loader", "next(batches)"),
        (fast_loader, no_gc, "gc", "gc.collect()"),
    ]:
        expect("the first finding", (before.first["kind"], before.first["line"]), (kind, before.line_of(text)))
        measured_ms = before.own["mean_step_ms"] - after.own["mean_step_ms"]
        expect(f"the gain of {kind}, ms", before.first["gain_ns"] / 1e6, measured_ms, 0.25)


def slow_host():
    slow = Recording("slow_host.py", "30")
    expect("the first finding", (slow.first["kind"], "in tokenize" in slow.first["text"]), ("host_code", True))
    expect("its line", slow.first["line"], slow.line_of("while time.perf_counter()"))
    expect("its gain, ms", slow.first["gain_ns"] / 1e6, 30, 0.25)
    expect("the first cause", slow.report["causes"][0]["function"], "tokenize")


def no_fault():
    kinds = {finding["kind"] for finding in Recording("slow_host.py", "0").report["findings"]}
    expect("findings about a host with no fault", kinds & {"host_code", "data_loader", "gc", "gil", "io"}, set())


for check in [vision, slow_host, no_fault]:
    if not chosen or check.__name__ in chosen:
        try:
            check()
        except Exception:
            traceback.print_exc()
            failures.append(check.__name__)
sys.exit(f"failed: {', '.join(failures)}" if failures else 0)
