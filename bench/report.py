"""How fast `report` is, and in how much memory: `report.py GPUTRACE PYTHON_WITH_HTA PYTORCH_TRACE.json.gz`.

First on recordings of 2.5, 5 and 10 million kernels. Then side by side with HolisticTraceAnalysis, on the PyTorch
trace repeated until it has 200 MB. Each figure is the median of three runs, which take turns.
"""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 3
JSON_BYTES = 200_000_000
HTA = """import sys; from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"""


def run(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak MiB of the largest process."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def side_by_side(commands: list[list[str]]) -> list[tuple[float, float]]:
    rounds = [[run(command) for command in commands] for _ in range(RUNS)]
    return [
        (statistics.median(seconds for seconds, _ in runs), statistics.median(mib for _, mib in runs))
        for runs in zip(*rounds, strict=True)
    ]


def repeat(source: Path, target: Path) -> None:
    """Each copy comes after the last, with correlations of its own."""
    document = json.loads(gzip.decompress(source.read_bytes()))
    events = [event for event in document.pop("traceEvents") if event["ph"] == "X" and event["cat"] != "Trace"]
    period = max(event["ts"] + event["dur"] for event in events) - min(event["ts"] for event in events) + 100
    # Hundreds of profiler steps would slow HolisticTraceAnalysis several times, and real files have a few.
    for event in events:
        event["name"] = event["name"].replace("ProfilerStep", "Iteration")
    with target.open("w") as file:
        file.write(json.dumps(document)[:-1] + ', "traceEvents": [\n')
        while file.tell() < JSON_BYTES:
            for event in events:
                event["ts"] += int(period)
                if "correlation" in event["args"]:
                    event["args"]["correlation"] += 1_000_000
            file.write("".join(json.dumps(event) + ",\n" for event in events))
        file.write('{"ph": "M", "name": "process_name", "pid": 0, "tid": 0, "ts": 0, "args": {"name": ""}}]}')


def main() -> None:
    gputrace, python, source = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        counts = [2_500_000, 5_000_000, 10_000_000]
        for count in counts:
            run([gputrace, "record", "-o", f"{folder}/{count}", "--", gputrace, "simulate", f"--kernels={count}"])
        reports = side_by_side([[gputrace, "report", "--check", f"{folder}/{count}"] for count in counts])
        for count, (seconds, mib) in zip(counts, reports, strict=True):
            print(f"{count:>10,} kernels: {seconds:.1f} s ({seconds / count * 1e9:.0f} ns each), {mib:.0f} MiB")

        unmarked = [gputrace, "simulate", "--scenario=unmarked", f"--kernels={counts[-1]}"]
        run([gputrace, "record", "-o", f"{folder}/unmarked", "--", *unmarked])
        traces = [f"{folder}/{name}" for name in (counts[-1], "unmarked")]
        (marked_s, _), (seconds, mib) = side_by_side([[gputrace, "report", "--check", trace] for trace in traces])
        print(f"the same with its steps inferred: {seconds:.1f} s (x{seconds / marked_s:.2f}), {mib:.0f} MiB")

        trace = Path(folder, "pytorch", "rank-0.json")
        trace.parent.mkdir()
        repeat(Path(source), trace)
        ours, theirs = side_by_side(
            [[gputrace, "report", "--check", str(trace)], [python, "-c", HTA, str(trace.parent)]]
        )
        print(f"{trace.stat().st_size / 1e6:.0f} MB of JSON: {ours[0]:.2f} s and {ours[1]:.0f} MiB")
        print(f"HolisticTraceAnalysis: {theirs[0]:.1f} s and {theirs[1]:.0f} MiB", end=", ")
        print(f"x{theirs[0] / ours[0]:.1f} the time and x{theirs[1] / ours[1]:.1f} the memory")


if __name__ == "__main__":
    main()
