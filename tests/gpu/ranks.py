"""Records real NCCL jobs on one GPU, and checks what the report says of them: `ranks.py GPUTRACE FOLDER [CASE...]`.

With COMMAND=watch it watches them.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

MIB = 1 << 20
# Each case's mode, ranks and late rank, and rows that it must have: operation, group, bytes and count.
CASES: dict[str, tuple[str, int, int, list[list[Any]]]] = {
    "ddp": ("ddp", 2, 1, [["all_reduce", [0, 1], 64 * MIB, 12]]),
    "pairs": ("pairs", 4, 2, [["all_reduce", [0, 1], 16 * MIB, 12], ["all_reduce", [2, 3], 4 * MIB, 12]]),
    "fsdp": ("fsdp", 2, 0, [["all_gather", [0, 1], 16_793_600, 12], ["reduce_scatter", [0, 1], 16_793_600, 12]]),
    "graph": ("graph", 2, 1, [["all_reduce", [0, 1], 4 * MIB, 13]]),
    "mixed": (
        "mixed", 2, 1,
        [["all_gather", [0, 1], 2 * MIB, 12], ["send_recv", [0, 1], MIB, 12], ["all_to_all", [0, 1], 2 * MIB, 12]],
    ),
}  # fmt: skip


def faults(gputrace: str, trace: Path, late: int, rows: list[list[Any]]) -> list[str]:
    report = json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))
    counts: dict[str, int] = {}
    # Under watch, those inside replays have a row of their own.
    for row in report["collectives"]:
        kind = json.dumps([row["op"], row["group"], row["bytes"]])
        counts[kind] = counts.get(kind, 0) + row["count"]
    found = [[*json.loads(kind), count] for kind, count in counts.items()]
    why = [reason["kind"] for straggler in report["stragglers"] for reason in straggler["why"][:1]]
    exported = subprocess.check_output([gputrace, "export", trace, "--format", "chrome", "-o", "/dev/stdout"])
    events = json.loads(exported)["traceEvents"]
    last_kernel = max(event["ts"] for event in events if event.get("cat") == "kernel")
    set_up_ends = [event["ts"] + event["dur"] for event in events if event["name"].startswith("ncclCommInit")]
    checks = {
        "the trace is complete": report["complete"],
        "every collective is matched": all(rank["matched"] == rank["collectives"] > 0 for rank in report["ranks"]),
        f"{rows} are among {found}": all(row in found for row in rows),
        f"rank {late} alone is late, on the host": report["slowest_rank"] == late and why == ["host"],
        "NCCL's set-up ranges end before the last kernel": max(set_up_ends, default=last_kernel) < last_kernel,
    }
    return [claim for claim, holds in checks.items() if not holds]


def main() -> int:
    gputrace, folder, *chosen = sys.argv[1:]
    command = os.environ.get("COMMAND", "record")
    failed = False
    for name in chosen or CASES:
        mode, ranks, late, rows = CASES[name]
        trace = Path(folder) / f"ranks-{command}-{name}.pftrace"
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        job = [*launcher, f"--nproc-per-node={ranks}", str(Path(__file__).with_name("collectives.py")), mode, str(late)]
        subprocess.run([gputrace, command, "-o", trace, "--", *job], check=True, timeout=300)
        wrong = faults(gputrace, trace, late, rows)
        print(f"{name}: " + ("; ".join(f"NOT TRUE: {claim}" for claim in wrong) or "ok"), flush=True)
        failed |= bool(wrong)
    return int(failed)


sys.exit(main())
