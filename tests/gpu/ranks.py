"""Records real NCCL jobs on one GPU, and checks what the report says of them: `ranks.py GPUTRACE FOLDER [CASE...]`.

With COMMAND=watch it watches them.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

COMMAND = os.environ.get("COMMAND", "record")
MIB = 1 << 20
# A case's mode, ranks and late rank, and rows that it must have: operation, group, bytes and count.
Case = tuple[str, int, int, list[list[Any]]]
CASES: dict[str, Case] = {
    "ddp": ("ddp", 2, 1, [["all_reduce", [0, 1], 64 * MIB, 12]]),
    "pairs": ("pairs", 4, 2, [["all_reduce", [0, 1], 16 * MIB, 12], ["all_reduce", [2, 3], 4 * MIB, 12]]),
    "fsdp": ("fsdp", 2, 0, [["all_gather", [0, 1], 16_793_600, 12], ["reduce_scatter", [0, 1], 16_793_600, 12]]),
    "graph": ("graph", 2, 1, [["all_reduce", [0, 1], 4 * MIB, 13]]),
    "mixed": (
        "mixed", 2, 1,
        [["all_gather", [0, 1], 2 * MIB, 12], ["send_recv", [0, 1], MIB, 12], ["all_to_all", [0, 1], 2 * MIB, 12]],
    ),
}  # fmt: skip


def open_ranges(gputrace: str, trace: Path) -> list[str]:
    """Those that began before their process's last launch, and last to its end."""
    export = [gputrace, "export", str(trace), "--format", "chrome", "-o", "/dev/stdout"]
    events = json.loads(subprocess.check_output(export, stderr=subprocess.DEVNULL))["traceEvents"]
    calls = [event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver")]
    ranges = [event for event in events if event.get("cat") == "user_annotation" and "dur" in event]
    found = []
    for pid in {event["pid"] for event in ranges}:
        last_launch = max(call["ts"] for call in calls if call["pid"] == pid and "Launch" in call["name"])
        end = max(event["ts"] + event["dur"] for event in calls + ranges if event["pid"] == pid)
        own = [event for event in ranges if event["pid"] == pid]
        found += [event["name"] for event in own if event["ts"] < last_launch and event["ts"] + event["dur"] >= end - 1]
    return found


def faults(gputrace: str, trace: Path, script: Path, late: int, rows: list[list[Any]]) -> list[str]:
    report = json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))
    screen = subprocess.check_output([gputrace, "report", trace], text=True)
    counts: dict[str, int] = {}
    # Under watch, a replay has a row, and the collectives inside it have another.
    for row in report["collectives"]:
        if "graph" not in row:
            kind = json.dumps([row["op"], row["group"], row["bytes"]])
            counts[kind] = counts.get(kind, 0) + row["count"]
    found = [[*json.loads(kind), count] for kind, count in counts.items()]
    groups = [group for _, group, _, _ in rows]
    number = next(number for number, text in enumerate(script.read_text().splitlines(), 1) if "time.sleep(" in text)
    line = f"{script.name}:{number}"
    causes = [reason["cause"] or {} for straggler in report["stragglers"] for reason in straggler["why"][:1]]
    why = [[cause.get("state"), cause.get("line")] for cause in causes]
    slow = [[finding["rank"], finding["line"]] for finding in report["findings"] if finding["kind"] == "slow_rank"]
    left_open = open_ranges(gputrace, trace)
    checks = {
        "the trace is complete": report["complete"],
        "every collective is matched": all(rank["matched"] == rank["collectives"] > 0 for rank in report["ranks"]),
        f"{rows} are among {found}": all(row in found for row in rows),
        f"all of {found} have their group and size": all(group in groups and size for _, group, size, _ in found),
        f"rank {late} alone is late": [straggler["rank"] for straggler in report["stragglers"]] == [late],
        f"its cause, {why}, is the sleep at {line}": why == [["sleeping", line]],
        "the screen says so": re.search(f"host time: the host slept in \\w+ at {line}", screen),
        f"the finding, {slow}, has that rank and line": slow == [[late, line]],
        f"none of {left_open} is left open": not left_open,
    }
    return [claim for claim, holds in checks.items() if not holds]


def check(gputrace: str, trace: Path, script: Path, case: Case) -> bool:
    mode, ranks, late, rows = case
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    job = [*launcher, f"--nproc-per-node={ranks}", str(script), mode, str(late)]
    subprocess.run([gputrace, COMMAND, "-o", trace, "--", *job], check=True, timeout=300)
    wrong = faults(gputrace, trace, script, late, rows)
    print(f"{mode}: " + ("; ".join(f"NOT TRUE: {claim}" for claim in wrong) or "ok"), flush=True)
    return not wrong


def main() -> int:
    gputrace, folder, *chosen = sys.argv[1:]
    script = Path(__file__).with_name("collectives.py")
    traces = {name: Path(folder) / f"ranks-{COMMAND}-{name}.pftrace" for name in chosen or CASES}
    passed = [check(gputrace, trace, script, CASES[name]) for name, trace in traces.items()]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
