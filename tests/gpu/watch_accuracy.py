"""Sets `watch`'s estimates against `record`'s times: `watch_accuracy.py GPUTRACE FOLDER [WORKLOAD...]`.

It needs the GPU alone. Each workload runs for about RUN_SECONDS (60) under each command. WATCH holds more options.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

YARDSTICK = Path(__file__).resolve().parents[2] / "bench/yardstick"
# About how many steps each makes in a second.
STEPS = {"train": 55, "decode": 18, "resnet": 40, "graphed": 80}


def command(workload, seconds):
    program = ["train.py"] if workload == "train" else ["workloads.py", workload]
    return [sys.executable, str(YARDSTICK / program[0]), *program[1:], str(int(STEPS[workload] * seconds))]


def kernels(gputrace, trace):
    report = json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))
    rows = {row["name"]: row for row in report["kernels"]}
    # The two commands number graphs differently.
    return rows | {f"graph {place}": row for place, row in enumerate(report["by_graph"])}


def judge(workload, truth, estimates):
    """Prints the ten largest kernels, and returns the claims that do not hold."""
    largest = sorted(truth, key=lambda name: -truth[name]["total_ns"])[: 1 if workload == "graphed" else 10]
    close = covered = 0
    for name in largest:
        row, count = estimates[name], estimates[name]["count"]
        true_ns = truth[name]["total_ns"] / truth[name]["count"]
        mean_ns, error_ns = (row["total_ns"] or 0) / count, (row["error_ns"] or 0) / count
        close += abs(mean_ns - true_ns) <= (0.03 * true_ns if workload == "graphed" else max(0.1 * true_ns, 300))
        covered += abs(mean_ns - true_ns) <= error_ns
        print(f"  {true_ns:10.0f} ns, {mean_ns:10.0f} ± {error_ns:6.0f} from {row['samples']:5}  {name[:60]}")
    ratio = sum(row["total_ns"] or 0 for row in estimates.values()) / sum(row["total_ns"] for row in truth.values())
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
    modes = {"record": ["--graphs", "whole"], "watch": ["--ring", "10m", *os.environ.get("WATCH", "").split()]}
    failed = False
    for workload in chosen or STEPS:
        traces = [Path(folder) / f"accuracy-{workload}-{mode}.pftrace" for mode in modes]
        program = command(workload, float(os.environ.get("RUN_SECONDS", "60")))
        for trace, (mode, options) in zip(traces, modes.items(), strict=True):
            subprocess.run([gputrace, mode, "-o", trace, *options, "--", *program], check=True, timeout=300)
        wrong = judge(workload, *(kernels(gputrace, trace) for trace in traces))
        print(f"{workload}: " + ("; ".join(f"NOT TRUE: {claim}" for claim in wrong) or "ok"), flush=True)
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
