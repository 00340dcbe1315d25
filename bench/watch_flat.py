"""Checks that a watched job's memory and disk are flat over 100M launches: `watch_flat.py GPUTRACE [LAUNCHES]`."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RATE = 500_000
ALLOWED_GROWTH = 1.15


def resident_bytes(pid: int) -> int:
    """Of a process and its children."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * 4096 + sum(resident_bytes(int(child)) for child in children)


def main() -> None:
    gputrace = sys.argv[1]
    launches = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000_000
    job = [gputrace, "simulate", "--kernels", str(launches), "--rate", str(RATE)]
    readings = []
    with tempfile.TemporaryDirectory() as folder:
        # A busy machine makes steps slow, and their dumps are not what is measured.
        options = ["--ring", "5s", "--dump-on", "step:100000x", "--listen", "0"]
        watch = subprocess.Popen([gputrace, "watch", *options, "--", *job], cwd=folder)
        while watch.poll() is None:
            time.sleep(0.25)
            # Files and processes go while they are read.
            with contextlib.suppress(OSError):
                disk = sum(file.stat().st_size for file in Path(folder).glob(".gputrace-*/*"))
                readings.append((resident_bytes(watch.pid), disk))
        report = json.loads(subprocess.check_output([gputrace, "report", "--json", "gputrace.pftrace"], cwd=folder))

    whole = report["whole_run"]
    print(f"{whole['gpu_ops']:,} of {launches:,} launches were counted, and {whole['lost']:,} events lost")
    failed = watch.returncode != 0 or not launches - whole["lost"] <= whole["gpu_ops"] <= launches
    # The last tenth holds the writing of the trace.
    tenth = len(readings) // 10
    for column, name in enumerate(["memory", "disk"]):
        early, late = (max(one[column] for one in readings[a * tenth : b * tenth]) for a, b in [(1, 4), (6, 9)])
        print(f"{name}: at most {early / 2**20:.1f} MiB early in the run, and {late / 2**20:.1f} MiB late")
        failed |= late > early * ALLOWED_GROWTH
    sys.exit(failed)


main()
