"""Half of the labels picked by `suggest`, against as many and twice as many at random.

`run` gives the records of one task and seed, for `benchmarks.results`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

import keras_sfrl as sfrl
from benchmarks import faces, table_tasks
from keras_sfrl.classifier import picking
from keras_sfrl.classifier.estimator import Classifier
from keras_sfrl.comparison import names, peers
from keras_sfrl.comparison.splits import split_rows
from keras_sfrl.fingerprints import fingerprints

ROUNDS = 2
RANDOM, PICKED, TWICE = "random", "half picked", "twice as many, random"
WAYS = {
    names.OURS: (RANDOM, PICKED),
    names.LOGISTIC: (PICKED, TWICE),
    names.BOOSTING: (TWICE,),
}


class Task(NamedTuple):
    """The first `budget` of `X` are the random labels. `peers` are rivals by name."""

    classifier: Classifier
    X: Any
    truth: np.ndarray
    budget: int
    test: Any
    test_truth: np.ndarray
    groups: Any
    peers: tuple[str, ...]


def _ours(
    task: Task, y: np.ndarray, is_picked: np.ndarray
) -> tuple[Callable, Callable]:
    """What predicts, and what suggests a number of rows."""
    model = clone(task.classifier).fit(task.X, y, picked=is_picked)
    return model.predict, lambda count: model.suggest(task.X, y, count).row


def _peer(
    name: str, task: Task, y: np.ndarray, is_picked: np.ndarray
) -> tuple[Callable, Callable]:
    classifier = task.classifier
    training = classifier.read(task.X, y, picked=is_picked)
    probabilities = peers.MODELS[name](peers.Task(training, classifier))

    def predict(X: Any) -> np.ndarray:
        return probabilities(
            training.reader.matrix(classifier.examples(X).inputs)
        ).argmax(axis=1)

    def suggest(count: int) -> np.ndarray:
        pool = training.rows.inputs
        doubts = picking.doubts(probabilities(pool), None, None)
        return picking.pick(doubts, fingerprints(pool), ~np.isnan(y), count)

    return predict, suggest


def _predictions(task: Task, train: Callable, way: str) -> np.ndarray:
    count = {RANDOM: task.budget, PICKED: task.budget // 2, TWICE: 2 * task.budget}[way]
    y = np.where(np.arange(len(task.truth)) < count, task.truth, np.nan)
    is_picked = np.zeros(len(y), bool)
    for _ in range(ROUNDS * (way == PICKED)):
        rows = train(task, y, is_picked)[1](count // ROUNDS)
        y[rows], is_picked[rows] = task.truth[rows], True
    return train(task, y, is_picked)[0](task.test)


def run(task: Task, seed: int) -> Iterator[dict[str, Any]]:
    trainers = {names.OURS: _ours} | {
        n: functools.partial(_peer, n) for n in task.peers
    }
    for model, train in trainers.items():
        for way in WAYS[model]:
            predicted = _predictions(task, train, way)
            result = sfrl.audit(
                task.test_truth, predicted, sensitive_features=task.groups
            )
            yield {"seed": seed, "model": model, "way": way, **result.summary.value}


def table(name: str, source: str, seed: int) -> Task:
    known = table_tasks.TASKS[name]
    rows = known.load(source)
    truth = pd.factorize(rows[known.label], sort=True)[0]
    (split,) = split_rows(np.ones(len(rows), bool), None, None, [seed])
    ignore = [known.label, known.group, *known.ignore]
    return Task(
        sfrl.TableClassifier(ignore=ignore, random_state=seed, verbose=0),
        rows.iloc[split.training],
        truth[split.training],
        known.labeled,
        rows.iloc[split.test],
        truth[split.test],
        rows[known.group].iloc[split.test],
        (names.LOGISTIC, names.BOOSTING),
    )


def face(known: pd.DataFrame, vectors: np.ndarray, label: str, seed: int) -> Task:
    (trained, tested), truth = faces.split(known, seed), known[label].to_numpy(int)
    return Task(
        sfrl.VectorClassifier(random_state=seed, verbose=0),
        vectors[trained],
        truth[trained],
        faces.LABELED,
        vectors[tested],
        truth[tested],
        known.Male.iloc[tested],
        (names.LOGISTIC,),
    )
