"""How often `find_slices` is right, and how long it takes.

python -m benchmarks.slices
"""

import argparse
import time

import numpy as np
import pandas as pd

import keras_sfrl as sfrl

# Each but the first has a twentieth of the rows.
PLANTED = (
    "n0 > 1",
    "n0 > 0.95",
    "n0 > 0.8 and c0 == 'a'",
    "n0 > 0.6 and n1 < 0.5 and c0 == 'a'",
)


def made_up(rows: int, width: int, rule: str, seed: int) -> tuple:
    """A table, labels, predictions, and where 30% are wrong instead of 10%."""
    rng, columns = np.random.default_rng(seed), {}
    for place in range(width // 2):
        columns[f"n{place}"] = rng.random(rows)
        columns[f"c{place}"] = pd.Categorical.from_codes(
            rng.integers(4, size=rows), [*"abcd"]
        )
    table, y = pd.DataFrame(columns), rng.integers(2, size=rows)
    is_planted = table.eval(rule)
    return table, y, y ^ (rng.random(rows) < np.where(is_planted, 0.3, 0.1)), is_planted


def trial(width: int, rule: str, seed: int) -> tuple[bool, bool, float]:
    """Any slice; one mostly of planted rows or with most of them; the best overlap."""
    table, *outcomes, is_planted = made_up(5000, width, rule, seed)
    found = [table.eval(each) for each in sfrl.find_slices(table, *outcomes).rule]
    shared = [(meets & is_planted).sum() for meets in found]
    pairs = list(zip(shared, found, strict=True))
    is_hit = any(2 * n > min(meets.sum(), is_planted.sum()) for n, meets in pairs)
    overlap = max((n / (meets | is_planted).sum() for n, meets in pairs), default=0)
    return bool(found), is_hit, overlap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=10)
    args = parser.parse_args()
    print("| planted | any slice | that slice | overlap |\n" + "| --- " * 4 + "|")
    for rule in PLANTED:
        seeds = range(args.seed, args.seed + args.runs)
        means = np.mean([trial(args.width, rule, seed) for seed in seeds], axis=0)
        print(
            f"| `{rule}` | " + " | ".join(f"{m:.0%}" for m in means) + " |", flush=True
        )
    table, *outcomes, _ = made_up(1_000_000, 30, PLANTED[-1], args.seed)
    start = time.perf_counter()
    sfrl.find_slices(table, *outcomes)
    print(f"A million rows by 30 columns: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
