"""What a user might train instead. Each gets the same columns, features and labels."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from keras import ops
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.class_weight import compute_sample_weight

from keras_sfrl.comparison import names
from keras_sfrl.method.networks import Labeled
from keras_sfrl.model import pretraining
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.tables.classifier import TableClassifier
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.rows import Rows
from keras_sfrl.tables.schema import Column, to_matrix

FOLDS = 5
Probabilities = Callable[[pd.DataFrame], np.ndarray]


class LabeledOnly(TableClassifier):
    """The same network and pre-training, which goes on with the labeled rows."""

    def _share(self, network: FairContrastiveModel) -> Any:
        return 1.0

    def _weights(self, classes: np.ndarray) -> np.ndarray:
        return np.ones(len(classes))

    def _train(self, network: FairContrastiveModel, rows: Rows) -> dict[str, list]:
        trained, held = (
            Labeled(x, y, self._weights(y).astype("float32"))
            for x, y in (rows.labeled, rows.held)
        )
        trainer = pretraining.Pretrainer(
            network,
            len(trained.y),
            share=self._share(network),
        )
        rng = np.random.default_rng(network.progress.seed)
        trainer.train(trained, pretraining.MAX_EPOCHS, held, rng, verbose=0)
        return {}


class LabeledTopK(LabeledOnly):
    """With the method's top-k loss, which is CVaR DRO."""

    def _share(self, network: FairContrastiveModel) -> Any:
        return network.top_k_share


class LabeledBalanced(LabeledOnly):
    """With every class weighing the same."""

    def _weights(self, classes: np.ndarray) -> np.ndarray:
        return compute_sample_weight("balanced", classes)


@dataclasses.dataclass(frozen=True)
class Task:
    """What the models of one split may learn from.

    Attributes:
        frame: the training rows, with no withheld column.
        classes: each row's class index, or -1 if its label is missing or hidden.
        settings: those of the `TableClassifier`.
    """

    frame: pd.DataFrame
    classes: np.ndarray
    schema: Sequence[Column]
    column_notes: Sequence[dict[str, str]]
    settings: dict[str, Any]

    def features(self, frame: pd.DataFrame) -> np.ndarray:
        matrix = to_matrix(frame, self.schema)
        return ops.convert_to_numpy(TableEncoding(self.schema)(matrix))

    @property
    def labeled(self) -> tuple[np.ndarray, np.ndarray]:
        known = self.classes >= 0
        return self.features(self.frame[known]), self.classes[known]


def neural(kind: type[TableClassifier], task: Task, **changes: Any) -> Probabilities:
    labels = pd.Series(task.classes, task.frame.index).where(task.classes >= 0)
    return kind(**task.settings | changes).fit(task.frame, labels).predict_proba


def _classical(estimator: Any, task: Task) -> Probabilities:
    estimator.fit(*task.labeled)
    return lambda frame: estimator.predict_proba(task.features(frame))


def _tuned(estimator: Any, grid: dict | list, task: Task) -> Probabilities:
    return _classical(
        GridSearchCV(estimator, grid, scoring="neg_log_loss", cv=FOLDS), task
    )


def _logistic(task: Task) -> Probabilities:
    return _tuned(
        LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 2, 11)}, task
    )


def _boosting(task: Task) -> Probabilities:
    grid = [{"max_depth": [3], "max_iter": [30, 60, 150]}, {"max_depth": [None]}]
    return _tuned(HistGradientBoostingClassifier(random_state=0), grid, task)


MODELS: dict[str, Callable[[Task], Probabilities]] = {
    names.OURS: functools.partial(neural, TableClassifier),
    names.SIMCLR: functools.partial(neural, TableClassifier, weighting="uniform"),
    names.LABELED_ONLY: functools.partial(neural, LabeledOnly),
    names.LABELED_TOP_K: functools.partial(neural, LabeledTopK),
    names.LABELED_BALANCED: functools.partial(neural, LabeledBalanced),
    names.LOGISTIC: _logistic,
    names.BOOSTING: _boosting,
}


def with_all_labels(classes: np.ndarray, task: Task) -> Probabilities:
    """A ceiling: boosting, given the labels that were hidden from the others."""
    booster = HistGradientBoostingClassifier(random_state=0)
    return _classical(booster, dataclasses.replace(task, classes=classes))


def with_groups(group: np.ndarray, task: Task) -> Probabilities:
    """A ceiling: boosting held to equalized odds, given the training rows' groups."""
    from fairlearn import reductions  # Slow to import, and seldom needed.

    booster = HistGradientBoostingClassifier(max_depth=3, max_iter=60, random_state=0)
    mixture = reductions.ExponentiatedGradient(booster, reductions.EqualizedOdds())
    mixture.fit(*task.labeled, sensitive_features=group[task.classes >= 0])
    return lambda frame: np.eye(2)[
        mixture.predict(task.features(frame), random_state=0)
    ]
