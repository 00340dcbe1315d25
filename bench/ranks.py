"""How `report` grows with a job's ranks: `ranks.py GPUTRACE GENERATOR [STEPS]`, with bench/cpu's example `ranks`.

It reports on the first 256 and 512, and on all 1,024 ranks of one mock job, with 100,000 kernels each. That takes 3 GB
of disk. Rank 21 is slow, and it alone must be named each time.
"""

import subprocess
import sys
import tempfile

from report import run

RANKS = 1024
STEPS = 570


def main() -> None:
    gputrace, generator, *steps = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([generator, folder, str(RANKS), *(steps or [str(STEPS)])], check=True)
        for count in (RANKS // 4, RANKS // 2, RANKS):
            traces = [f"{folder}/{rank}.pftrace" for rank in range(count)]
            named = f'$(grep -o "rank [0-9]* on node[0-9]* took" {folder}/screen)'
            check = f'"$0" report "$@" >{folder}/screen && test "{named}" = "rank 21 on node2 took"'
            seconds, mib = run(["sh", "-c", check, gputrace, *traces])
            print(
                f"{count:>5,} ranks: {seconds:.1f} s ({seconds / count * 1e3:.0f} ms each), {mib:.0f} MiB", flush=True
            )


if __name__ == "__main__":
    main()
