"""Time and memory of the table workflow: each command, `predict`, and `audit`.

python -m benchmarks.tables
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn import metrics
from sklearn.metrics import accuracy_score

import keras_sfrl as sfrl

FAIRLEARN_METRICS = {
    "accuracy": accuracy_score,
    "selection_rate": metrics.selection_rate,
    "true_positive_rate": metrics.true_positive_rate,
    "false_positive_rate": metrics.false_positive_rate,
}


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of one run."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "keras_sfrl", *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{line} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def resampled_adult(rows: int) -> pd.DataFrame:
    table = sfrl.datasets.load_adult().sample(rows, replace=True, random_state=0)
    return table.reset_index(drop=True)


def time_commands(folder: Path, rows: int) -> None:
    print(f"--help: {seconds(lambda: command('--help'), 5):.2f} s")
    print(
        "demo: {:.0f} s, {:.2f} GB".format(*command("demo", "--out", folder / "demo"))
    )
    model, costs = folder / "model.keras", {}
    for size in rows // 10, rows:
        table, path = resampled_adult(size), folder / f"{size}.csv"
        table.assign(income=table.income.head(1000)).to_csv(path, index=False)
        table.to_csv(folder / "labeled.csv", index=False)
        train = "--label", "income", "--ignore", "sex,race,fnlwgt", "--out", model
        for name, arguments in {
            "train, 1,000 labels": ("train", path, *train),
            "train, every label": ("train", folder / "labeled.csv", *train),
            "predict": ("predict", model, path, "--out", folder / "out.csv"),
            "audit": ("audit", model, folder / "labeled.csv", "--groups", "sex,race"),
        }.items():
            cost = costs[name, size] = np.array(command(*arguments, "--overwrite"))
            line = "{}, {:,} rows: {:.1f} s, {:.2f} GB".format(name, size, *cost)
            if size == rows:
                growth = cost / costs[name, rows // 10]
                line += "; {:.1f} and {:.1f} times a tenth of the rows".format(*growth)
            print(line, flush=True)
    took = costs["predict", rows][0] - costs["predict", rows // 10][0]
    print(f"predict, from file to file, once started: {0.9 * rows / took:,.0f} rows/s")


def time_predict(model_path: Path, rows: int) -> None:
    model, table = sfrl.TableClassifier.load(model_path), resampled_adult(rows)
    as_text = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
    rate = rows / seconds(lambda: model.predict(as_text))
    one = seconds(lambda: model.predict(as_text.head(1)), 21)
    print(f"TableClassifier.predict: {rate:,.0f} rows/s; one row in {1e3 * one:.0f} ms")
    labels = as_text.income.where(as_text.index < 1000)
    took = seconds(lambda: model.suggest(as_text, labels, 500))
    print(f"TableClassifier.suggest: {took * rate / rows:.1f} times as long as predict")


def time_audit(rows: int, bootstraps: int) -> None:
    table, rng = resampled_adult(rows), np.random.default_rng(0)
    groups, y = (
        table[["sex", "race"]].astype("str"),
        (table.income == ">50K").to_numpy(int),
    )
    scores = 0.3 * y + 0.7 * rng.random(rows)
    predicted = (scores > 0.5).astype(int)

    def ours(**more: object) -> object:
        return sfrl.audit(y, predicted, sensitive_features=groups, **more).to_dict()

    def fairlearn(**more: object) -> object:
        return metrics.MetricFrame(
            metrics=FAIRLEARN_METRICS,
            y_true=y,
            y_pred=predicted,
            sensitive_features=groups,
            **more,
        ).difference()

    base = seconds(ours)
    print(f"audit of {rows:,} rows, with intervals: {base:.2f} s")
    print(f"  with scores too: {seconds(lambda: ours(scores=scores)):.2f} s")
    resampling = {"n_boot": bootstraps, "ci_quantiles": [0.025, 0.975]}
    for name, options in ("no intervals", {}), (f"{bootstraps} resamples", resampling):
        took = seconds(lambda options=options: fairlearn(**options), 1)
        print(f"  Fairlearn, {name}: {took:.1f} s, {took / base:,.0f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--bootstraps", type=int, default=3, help="for Fairlearn")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_commands(Path(folder), args.rows)
        time_predict(Path(folder, "demo", "model.keras"), args.rows)
    time_audit(args.rows, args.bootstraps)


if __name__ == "__main__":
    main()
