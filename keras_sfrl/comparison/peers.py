"""What a user might train instead. Each gets the same examples, features and labels."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.class_weight import compute_sample_weight

from keras_sfrl._types import Matrix
from keras_sfrl.classifier import regression
from keras_sfrl.classifier.estimator import Classifier, Method, TrainingSet
from keras_sfrl.classifier.rows import Rows
from keras_sfrl.classifier.sampling import Sampling
from keras_sfrl.comparison import names
from keras_sfrl.method.networks import Labeled
from keras_sfrl.model import pretraining
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.streams.sources import Selection

Probabilities = Callable[[Matrix], np.ndarray]
_COMPONENTS, _BINS = 64, 255


class Task(NamedTuple):
    """What the models of one split may learn from, and the neural ones' settings."""

    training: TrainingSet
    classifier: Classifier

    @property
    def sampling(self) -> Sampling:
        """That of the rows whose labels are shown."""
        return self.training.rows.sampling.take(self.training.rows.classes >= 0)

    def features(self, matrix: Matrix) -> np.ndarray:
        return self.training.reader.features(matrix)

    def labeled(self, classes: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """The features and classes of the rows that have one, by default as shown."""
        rows = self.training.rows
        classes = rows.classes if classes is None else classes
        known = np.flatnonzero(classes >= 0)
        return self.features(Selection(rows.inputs, known)), classes[known]


def labeled_only(
    network: FairContrastiveModel,
    rows: Rows,
    top_k: bool = False,
    class_weight: str | None = None,
) -> dict[str, list]:
    """Goes on from the same pre-training with the labeled rows alone.

    With `top_k` it keeps the method's top-k loss, which is CVaR DRO.
    """
    trained, held = (
        Labeled(
            x, y, weights * compute_sample_weight(class_weight, y).astype("float32")
        )
        for x, y, weights in (rows.labeled, rows.held)
    )
    share = network.top_k_share if top_k else None
    trainer = pretraining.Pretrainer(network, len(trained.y), share=share or 1.0)
    rng = np.random.default_rng(network.progress.seed)
    trainer.train(trained, pretraining.MAX_EPOCHS, held, rng, verbose=0)
    return {}


def ours(task: Task) -> Classifier:
    return clone(task.classifier).train(task.training).complete(task.training)


def neural(task: Task, method: Method | None = None, **changes: Any) -> Probabilities:
    model = clone(task.classifier).set_params(**changes)
    return model.train(task.training, method).probabilities_of


def _labeled_only(**options: Any) -> Callable[[Task], Probabilities]:
    return functools.partial(neural, method=functools.partial(labeled_only, **options))


def _predictor(estimator: Any, task: Task) -> Probabilities:
    return lambda matrix: estimator.predict_proba(task.features(matrix))


def _logistic(task: Task) -> Probabilities:
    x, y = task.labeled()
    tuned = regression.tuned_regression(x, y, task.sampling)
    return _predictor(tuned.fit(x, y, task.sampling.weights), task)


def _binning(x: np.ndarray) -> FunctionTransformer:
    """Boosting would find these bins in each fit, and very slowly under weights."""
    quantiles = np.quantile(x, np.linspace(0, 1, _BINS), axis=0, method="lower")
    values = [np.unique(column) for column in quantiles.T]
    edges = [(each[1:] + each[:-1]) / 2 for each in values]
    return FunctionTransformer(
        lambda rows: np.column_stack([*map(np.searchsorted, edges, rows.T)])
    )


def _boosting(task: Task) -> Probabilities:
    x, y = task.labeled()
    binning = _binning(x)
    search = GridSearchCV(
        HistGradientBoostingClassifier(random_state=0),
        [{"max_depth": [3], "max_iter": [30, 60, 150]}, {"max_depth": [None]}],
        scoring=regression.log_likelihood,
        cv=regression.tuning_folds(y, task.sampling),
    )
    search.fit(binning.transform(x), y, sample_weight=task.sampling.weights)
    return lambda matrix: search.predict_proba(binning.transform(task.features(matrix)))


MODELS: dict[str, Callable[[Task], Probabilities]] = {
    names.SIMCLR: functools.partial(neural, weighting="uniform"),
    names.LABELED_ONLY: _labeled_only(),
    names.LABELED_TOP_K: _labeled_only(top_k=True),
    names.LABELED_BALANCED: _labeled_only(class_weight="balanced"),
    names.LOGISTIC: _logistic,
    names.BOOSTING: _boosting,
}


def with_all_labels(classes: np.ndarray, task: Task) -> Probabilities:
    """A ceiling: boosting, given the labels that were hidden from the others."""
    booster = HistGradientBoostingClassifier(random_state=0)
    return _predictor(booster.fit(*task.labeled(classes)), task)


def with_groups(group: np.ndarray, task: Task) -> Probabilities:
    """A ceiling: a model held to equalized odds, given the training rows' groups.

    Of a table it is boosting. Otherwise it is a probe of the main components, since one
    of all features fits the labeled rows so well that they show no gap to close.
    """
    from fairlearn import reductions  # Slow to import, and seldom needed.

    (x, y), known = task.labeled(), task.training.rows.classes >= 0
    model = HistGradientBoostingClassifier(max_depth=3, max_iter=60, random_state=0)
    if task.training.reader.notes:
        narrowing = _binning(x)
    else:
        narrowing = PCA(min(_COMPONENTS, *x.shape), random_state=0).fit(x)
        model = regression.tuned_regression(narrowing.transform(x), y, task.sampling)
    mixture = reductions.ExponentiatedGradient(model, reductions.EqualizedOdds())
    mixture.fit(narrowing.transform(x), y, sensitive_features=group[known])
    return lambda matrix: np.eye(2)[
        mixture.predict(narrowing.transform(task.features(matrix)), random_state=0)
    ]
