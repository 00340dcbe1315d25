"""Sets `watch`'s estimates against `record`'s times: `watch_accuracy.py GPUTRACE FOLDER [WORKLOAD...]`.

It needs the GPU alone. Each workload runs for RUN_SECONDS (60) under `watch`, and then for as many steps under
`record`: a kernel's time may change as the training goes on. WATCH holds more options.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

YARDSTICK = Path(__file__).resolve().parents[2] / "bench/yardstick"
sys.path.insert(0, str(YARDSTICK))
from race import wait_for_reader  # noqa: E402

WORKLOADS = ["train", "decode", "resnet", "graphed"]
STEPS_IN_A_TURN = 20


class Job:
    """A workload that warms up, and then waits for its turns."""

    def __init__(self, prefix, workload, trace):
        program = ["train.py"] if workload == "train" else ["workloads.py", workload]
        command = [sys.executable, YARDSTICK / program[0], *program[1:], str(STEPS_IN_A_TURN)]
        self.trace = trace
        self.folder = tempfile.TemporaryDirectory()
        self.baton = f"{self.folder.name}/baton"
        for pipe in ("go", "done"):
            os.mkfifo(f"{self.baton}.{pipe}")
        self.process = subprocess.Popen([*prefix, "-o", trace, "--", *command], env={**os.environ, "BATON": self.baton})

    def wait_until_ready(self):
        self.go = wait_for_reader(f"{self.baton}.go", self.trace.stem, self.process)

    def run(self, seconds=math.inf, turns=math.inf):
        """Gives it turns until either limit is reached, and returns how many."""
        with open(self.go, "w") as go, open(f"{self.baton}.done") as done:
            deadline, taken = time.monotonic() + seconds, 0
            while taken < turns and time.monotonic() < deadline:
                print(file=go, flush=True)
                taken += 1
                float(done.readline())
        assert self.process.wait(300) == 0
        return taken


def kernels(gputrace, trace):
    report = json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))
    rows = {row["name"]: row for row in report["kernels"]}
    # The two commands number graphs differently.
    return rows | {f"graph {place}": row for place, row in enumerate(report["by_graph"])}


def judge(workload, truth, estimates):
    """Prints the ten largest kernels by either tool, and returns the claims that do not hold."""
    sizes = {name: max(row["total_ns"], estimates[name]["total_ns"] or 0) for name, row in truth.items()}
    largest = sorted(sizes, key=sizes.get, reverse=True)[: 1 if workload == "graphed" else 10]
    close = covered = 0
    for name in largest:
        row, count = estimates[name], estimates[name]["count"]
        true_ns = truth[name]["total_ns"] / truth[name]["count"]
        mean_ns, error_ns = (row["total_ns"] or 0) / count, (row["error_ns"] or 0) / count
        close += abs(mean_ns - true_ns) <= (0.03 * true_ns if workload == "graphed" else max(0.1 * true_ns, 300))
        covered += abs(mean_ns - true_ns) <= error_ns
        print(f"  {true_ns:10.0f} ns, {mean_ns:10.0f} ± {error_ns:6.0f} from {row['samples']:5}  {name[:60]}")
    true_total_ns = sum(row["total_ns"] for row in truth.values())
    ratio = sum(row["total_ns"] or 0 for row in estimates.values()) / true_total_ns
    print(f"  in total x{ratio:.3f}")
    counts = [{name: row["count"] for name, row in rows.items()} for rows in (truth, estimates)]
    checks = {
        "each kernel's count is the same": counts[0] == counts[1],
        "the total is within 5%": abs(ratio - 1) <= 0.05,
        "each of the largest is close": close == len(largest),
        "the stated error covers 9 in 10": covered >= 0.9 * len(largest),
    }
    return [claim for claim, holds in checks.items() if not holds]


def main():
    gputrace, folder, *chosen = sys.argv[1:]
    workloads = chosen or WORKLOADS
    watch = [gputrace, "watch", "--ring", "10m", *os.environ.get("WATCH", "").split()]
    record = [gputrace, "record", "--graphs", "whole"]
    # Starting is slow, so these start together.
    truths = [Job(record, workload, Path(folder) / f"accuracy-{workload}-record.pftrace") for workload in workloads]
    for job in truths:
        job.wait_until_ready()
    failed = False
    for workload, recorded in zip(workloads, truths, strict=True):
        # It warms up alone: a sample that held another process's turn on the GPU would count hundreds of times.
        watched = Job(watch, workload, Path(folder) / f"accuracy-{workload}-watch.pftrace")
        watched.wait_until_ready()
        recorded.run(turns=watched.run(seconds=float(os.environ.get("RUN_SECONDS", "60"))))
        wrong = judge(workload, kernels(gputrace, recorded.trace), kernels(gputrace, watched.trace))
        print(f"{workload}: " + ("; ".join(f"NOT TRUE: {claim}" for claim in wrong) or "ok"), flush=True)
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
