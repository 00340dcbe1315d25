"""How much later a program first prints under `watch`: `start.py GPUTRACE COMMAND...`. Every run unpacks it anew."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

PAIRS = int(os.environ.get("PAIRS", "20"))


def ms_until_output(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "XDG_CACHE_HOME": folder, "TMPDIR": folder}
        began = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            if not (process.stdout and process.stdout.readline()):
                sys.exit(f"{command} printed nothing")
            elapsed = time.perf_counter() - began
            process.communicate()
        return elapsed * 1e3


gputrace = os.path.abspath(sys.argv[1])
program = ["stdbuf", "-oL", *sys.argv[2:]]
pairs = [(ms_until_output(program), ms_until_output([gputrace, "watch", "--", *program])) for _ in range(PAIRS)]
untraced = statistics.median(alone for alone, _ in pairs)
later = statistics.median(watched - alone for alone, watched in pairs)
print(f"== start: {untraced:.0f} ms untraced, and {later:+.0f} ms watched")
