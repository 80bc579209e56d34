"""The table classifier against its peers on four public tables, through `compare`.

Adult is bundled. Give the others' files to include them:
python -m benchmarks.peers --compas FILE --law FILE --bank FILE
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import keras_sfrl as sfrl
from recipes.compas import load_compas


class Task(NamedTuple):
    load: Callable[[str], pd.DataFrame]
    label: str
    group: str
    ignore: tuple[str, ...]
    labeled: int


def load_bank(path: str) -> pd.DataFrame:
    table = sfrl.read_table(path)
    return table.assign(age=table.age.astype(float).between(25, 59))


TASKS = {
    "adult": Task(
        lambda _: sfrl.datasets.load_adult(), "income", "sex", ("race", "fnlwgt"), 1000
    ),
    "compas": Task(load_compas, "two_year_recid", "race", (), 500),
    "law": Task(sfrl.read_table, "pass_bar", "race", ("male",), 1000),
    "bank": Task(load_bank, "y", "age", ("marital", "duration"), 1000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", action=argparse.BooleanOptionalAction, default=True)
    for name in list(TASKS)[1:]:
        parser.add_argument(f"--{name}", metavar="FILE")
    parser.add_argument("--seed", type=int, default=0, help="use 100 up to develop")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--out", type=Path, help="a folder for each task's JSON")
    args = parser.parse_args()

    for name, task in TASKS.items():
        if source := getattr(args, name):
            comparison = sfrl.compare(
                task.load(source),
                task.label,
                groups=[task.group],
                ignore=task.ignore,
                labeled=task.labeled,
                seed=args.seed,
                splits=args.splits,
                ceilings=True,
                verbose=0,
            )
            print(f"== {name}\n\n{comparison}\n", flush=True)
            if args.out:
                comparison.to_json(args.out / f"{name}.json", overwrite=True)


if __name__ == "__main__":
    main()
