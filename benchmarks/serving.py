"""A search on Adult, what its trials spend on compiling, and the export's speed.

python -m benchmarks.serving
"""

import argparse
import contextlib
import functools
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import keras_sfrl as sfrl
from keras_sfrl.backends import backend
from keras_sfrl.comparison.splits import split_rows


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


@contextlib.contextmanager
def timing_calls() -> Iterator[list[list[float]]]:
    """Yields the time of each call of each compiled function."""
    calls: list[list[float]] = []

    def timed(function: Callable) -> Callable:
        calls.append(times := [])

        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            times.append(time.perf_counter() - start)
            return result

        return call

    def setter(model: keras.Model, name: str, value: Any) -> None:
        is_step = name in ("train_function", "test_function", "predict_function")
        set_attribute(model, name, timed(value) if is_step and value else value)

    set_attribute, make_function = keras.Model.__setattr__, backend.make_function
    with (
        mock.patch.object(
            backend, "make_function", lambda *a: timed(make_function(*a))
        ),
        mock.patch.object(keras.Model, "__setattr__", setter),
    ):
        yield calls


def compiling_seconds(calls: list[list[float]]) -> float:
    """What each function's first call took beyond its usual one."""
    # The fair step is wrapped twice, and its outer wrapper is the one made last.
    used = [times for times in calls if times]
    firsts = {len(times): times[0] - np.median(times[1:] or 0) for times in used}
    return sum(firsts.values())


def search(train: pd.DataFrame, test: pd.DataFrame, trials: int, seed: int) -> Any:
    base = sfrl.TableClassifier(ignore=["sex", "race", "fnlwgt"], random_state=seed)
    base.set_params(verbose=0)
    memory, train_once = [], sfrl.TableClassifier.train

    def measured(classifier: sfrl.TableClassifier, table: Any) -> Any:
        memory.append(resident_mib())
        return train_once(classifier, table)

    start = time.perf_counter()
    with mock.patch.object(sfrl.TableClassifier, "train", measured):
        tuned = sfrl.tuning.tune(train, "income", classifier=base, trials=trials)
    print(f"{trials} trials: {time.perf_counter() - start:.0f} s")
    print("MiB before each:", *(f"{size:.0f}" for size in memory))

    table = base.read(train, "income")
    with timing_calls() as calls:
        seconds = timeit.timeit(functools.partial(base.train, table), number=1)
    share = compiling_seconds(calls) / seconds
    print(f"A trial with the defaults: {seconds:.1f} s, {share:.0%} of it compiling")
    for name, model in (
        ("defaults", base),
        (f"trial {tuned.trials_.kept.idxmax()}", tuned),
    ):
        figures = model.audit(test, groups="sex").summary.value
        print(
            f"{name}: accuracy {figures.accuracy:.1%}, "
            f"worst group {figures.worst_group_accuracy:.1%}"
        )
    return tuned


def serve(classifier: sfrl.TableClassifier, test: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = timeit.timeit(lambda: classifier.export(folder), number=1)
        loaded = tf.saved_model.load(folder)
    print(f"Export and check: {seconds:.1f} s")
    for rows, repeats in (1, 500), (100_000, 5):
        frame = test.sample(rows, replace=True, random_state=0)
        request = {
            column.name: tf.constant(frame[column.name].to_numpy("float32"))
            if column.kind == "number"
            else tf.constant(frame[column.name].astype("str").fillna("").tolist())
            for column in classifier.model_.schema
        }
        served = functools.partial(loaded.signatures["serving_default"], **request)
        live = functools.partial(classifier.predict_proba, frame)
        error = np.abs(served()["probabilities"] - live()).max()
        ours, theirs = (
            np.median(timeit.repeat(call, number=1, repeat=count))
            for call, count in ((served, repeats), (live, min(50, repeats)))
        )
        print(
            f"{rows:,} rows: {1000 * ours:.2f} ms, {rows / ours:,.0f} rows/s, "
            f"{theirs / ours:.1f} times as fast as predict_proba, off by {error:.1g}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    adult = sfrl.datasets.load_adult()
    (split,) = split_rows(np.ones(len(adult), bool), None, 1000, [args.seed])
    train, test = adult.iloc[split.training], adult.iloc[split.test]
    train = train.assign(income=train.income.where(split.labeled))
    serve(search(train, test, args.trials, args.seed), test)


if __name__ == "__main__":
    main()
