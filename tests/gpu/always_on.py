"""Checks a watched job's dumps, windows and metrics: `always_on.py GPUTRACE FOLDER [CASE...]`."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

gputrace, folder, *chosen = sys.argv[1:]
JOB = [sys.executable, str(Path(__file__).resolve().with_name("always_on_job.py"))]


def start(here, mode, *options, command="watch"):
    with (here / "stderr.txt").open("w") as stderr:
        line = [gputrace, command, *options, "--", *JOB, mode]
        return subprocess.Popen(line, cwd=here, stdout=subprocess.PIPE, stderr=stderr, text=True)


def wait_until_running(here, job):
    while not (here / "running").exists() and job.poll() is None:
        time.sleep(0.1)


def report(trace):
    trace.with_suffix(".txt").write_bytes(subprocess.check_output([gputrace, "report", trace]))
    return json.loads(subprocess.check_output([gputrace, "report", "--json", trace]))


def dumps(here, mode, wanted):
    status = start(here, mode).wait()
    reasons = [report(dump)["processes"][0]["dumped_because"] for dump in here.glob("*.dump*.pftrace")]
    return {"it succeeds": status == 0, f"{reasons} are {wanted} dumps": len(reasons) == wanted}


def windows(here):
    job = start(here, "until-told", "--ring", "3s", "--listen", "0")
    wait_until_running(here, job)
    # The first is longer than the ring, and than a stall.
    for seconds in [11, 1]:
        time.sleep(2)
        subprocess.run([gputrace, "start", str(job.pid)], check=True)
        time.sleep(seconds)
        subprocess.run([gputrace, "stop", str(job.pid)], check=True)
    time.sleep(2)
    address = re.search(r"http://\S+", (here / "stderr.txt").read_text())[0]
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read().decode()
    (here / "metrics.txt").write_text(page)
    (here / "enough").touch()
    steps = int(job.communicate()[0])
    seen = float(re.search(r"gputrace_step_seconds_count\S* (\S+)", page)[1])
    whole = report(here / "gputrace.pftrace")["whole_run"]
    counted = sum(row["count"] for row in whole["kernels"] if "erfinv" in row["name"])
    saved = [report(here / f"gputrace.window{number}.pftrace") for number in (1, 2)]
    return {
        "each window is complete and all timed": all(one["complete"] and one["timing"] == "every" for one in saved),
        "the first window outlasts the ring": saved[0]["devices"][0]["span_ns"] > 10e9,
        f"{counted} launches are the program's {steps}": counted == steps and whole["lost"] == 0,
        f"{seen} steps are most of {steps}": 0.8 * steps < seen <= steps * 1.01,
        "nothing stalled": "stood still" not in (here / "stderr.txt").read_text(),
    }


def beside_a_neighbour(here, command, orders):
    """Work is then under way at most flushes, so CUPTI holds back one thread's records and gives another's."""
    neighbour = subprocess.Popen([*JOB, "neighbour"], cwd=here)
    job = start(here, "until-told", "--ring", "3s", command=command)
    try:
        wait_until_running(here, job)
        for order in orders * 8:
            time.sleep(0.4)
            subprocess.run([gputrace, order, str(job.pid)], check=True, stderr=subprocess.DEVNULL)
    finally:
        (here / "enough").touch()
    statuses = [job.wait(), neighbour.wait()]
    whole = sum(report(trace)["complete"] for trace in here.glob("gputrace.*.pftrace"))
    return {"both succeed": statuses == [0, 0], f"{whole} of 8 saved traces are complete": whole == 8}


CASES = {
    "slow-step": lambda here: dumps(here, "slow-step", 1),
    "compiling": lambda here: dumps(here, "compiling", 0),
    "idle-server": lambda here: dumps(here, "idle-server", 0),
    "windows": windows,
    "shared-windows": lambda here: beside_a_neighbour(here, "watch", ["start", "stop"]),
    "shared-dumps": lambda here: beside_a_neighbour(here, "record", ["dump"]),
}
failed = False
for name in chosen or CASES:
    place = Path(folder).resolve() / f"always-on-{name}"
    place.mkdir()
    claims = CASES[name](place)
    print(
        f"{name}: " + "; ".join(("" if holds else "NOT TRUE: ") + claim for claim, holds in claims.items()), flush=True
    )
    failed |= not all(claims.values())
sys.exit(failed)
