"""Whether `tune` pays on the test rows, for `benchmarks.results`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

import keras_sfrl as sfrl
from benchmarks.picking import Task

TRIALS = 10
DEFAULTS, TUNED, LOWEST = "the defaults", "`tune`", "its trial of the lowest loss"


def run(task: Task, seed: int) -> Iterator[dict[str, Any]]:
    y = np.where(np.arange(len(task.truth)) < task.budget, task.truth, np.nan)
    tuned = sfrl.tuning.tune(task.X, y, classifier=task.classifier, trials=TRIALS)
    (lowest, *_) = tuned.trials_.drop(columns=["held_back_loss", "kept"]).to_dict(
        "records"
    )
    models = {
        DEFAULTS: clone(task.classifier).fit(task.X, y),
        TUNED: tuned,
        LOWEST: clone(task.classifier).set_params(**lowest).fit(task.X, y),
    }
    for name, model in models.items():
        predicted = model.predict(task.test)
        result = sfrl.audit(task.test_truth, predicted, sensitive_features=task.groups)
        yield {"seed": seed, "model": name, **result.summary.value}
