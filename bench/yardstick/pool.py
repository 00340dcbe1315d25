"""Pools the rounds of every race in some logs: `pool.py LOG ...`.

For each contender it prints the median time, the median ratio to the baseline, and the median of that
ratio less the floor's in the same round. The intervals are 95% bootstrap intervals over rounds. Medians
hide work that is done now and then, so it also prints the ratio of the total times.
"""

import json
import random
import statistics
import sys
from pathlib import Path

Times = dict[str, list[float]]


def estimate(values: list[float], sign: str = "") -> str:
    rng = random.Random(0)
    medians = sorted(statistics.median(rng.choices(values, k=len(values))) for _ in range(1000))
    return f"{statistics.median(values):{sign}.3f} [{medians[25]:{sign}.3f}, {medians[974]:{sign}.3f}]"


def in_total(own: list[float], baseline: list[float]) -> str:
    rng = random.Random(0)
    draws = (rng.choices(range(len(own)), k=len(own)) for _ in range(1000))
    ratios = sorted(sum(own[at] for at in draw) / sum(baseline[at] for at in draw) for draw in draws)
    return f"{sum(own) / sum(baseline):.3f} [{ratios[25]:.3f}, {ratios[974]:.3f}]"


def table(times: Times) -> dict[str, str]:
    baseline = next(iter(times.values()))
    ratios = {name: [mine / base for mine, base in zip(own, baseline, strict=True)] for name, own in times.items()}
    rows = {}
    for name, own in ratios.items():
        rows[name] = f"{name:10} {statistics.median(times[name]):10.0f} ns  x{estimate(own)}"
        rows[name] += f"  in total x{in_total(times[name], baseline)}"
        if "floor" in ratios:
            differences = [mine - floor for mine, floor in zip(own, ratios["floor"], strict=True)]
            rows[name] += f"  from the floor {estimate(differences, '+')}"
    return rows


def main() -> None:
    races: dict[str, list[Times]] = {}
    for log in sys.argv[1:]:
        for race in map(json.loads, Path(log).read_text().splitlines()):
            races.setdefault(race["workload"], []).append(race["times"])
    for workload, runs in races.items():
        in_all = [name for name in runs[0] if all(name in run for run in runs)]
        pooled = {name: [time for run in runs for time in run[name]] for name in in_all}
        print(f"== {workload}: {len(runs)} races, {len(pooled[in_all[0]])} rounds")
        print(*table(pooled).values(), sep="\n")


if __name__ == "__main__":
    main()
