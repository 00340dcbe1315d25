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


def run(prefix, workload, seconds=math.inf, turns=math.inf):
    """Gives the workload turns until either limit is reached, and returns how many."""
    program = ["train.py"] if workload == "train" else ["workloads.py", workload]
    command = [*prefix, "--", sys.executable, YARDSTICK / program[0], *program[1:], str(STEPS_IN_A_TURN)]
    with tempfile.TemporaryDirectory() as folder:
        for pipe in ("go", "done"):
            os.mkfifo(f"{folder}/baton.{pipe}")
        process = subprocess.Popen(command, env={**os.environ, "BATON": f"{folder}/baton"})
        with (
            open(wait_for_reader(f"{folder}/baton.go", workload, process), "w") as go,
            open(f"{folder}/baton.done") as done,
        ):
            deadline, taken = time.monotonic() + seconds, 0
            while taken < turns and time.monotonic() < deadline:
                print(file=go, flush=True)
                taken += 1
                float(done.readline())
        assert process.wait(300) == 0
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
    failed = False
    for workload in chosen or WORKLOADS:
        watched, recorded = (Path(folder) / f"accuracy-{workload}-{mode}.pftrace" for mode in ("watch", "record"))
        watch = [gputrace, "watch", "-o", watched, "--ring", "10m", *os.environ.get("WATCH", "").split()]
        turns = run(watch, workload, seconds=float(os.environ.get("RUN_SECONDS", "60")))
        run([gputrace, "record", "-o", recorded, "--graphs", "whole"], workload, turns=turns)
        wrong = judge(workload, kernels(gputrace, recorded), kernels(gputrace, watched))
        print(f"{workload}: " + ("; ".join(f"NOT TRUE: {claim}" for claim in wrong) or "ok"), flush=True)
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
