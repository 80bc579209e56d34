"""The logistic regression that networks are blended with, and compared against."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from keras_sfrl.classifier.folds import stratified_folds
from keras_sfrl.classifier.sampling import Sampling
from keras_sfrl.people import representatives

FOLDS = 5
_STRENGTHS = np.logspace(-3, 2, 11)
_MOST_NUMBERS_FOR_ALL_FOLDS = 2_000_000


def tuning_folds(
    y: np.ndarray, sampling: Sampling
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each trains on every class. There are none if a class has only one row."""
    people, drawn = sampling.people, sampling.drawn(y)
    most = np.bincount(y[representatives(people, drawn)], minlength=1).max()
    count = min(FOLDS, np.bincount(y).min(), most)
    with warnings.catch_warnings(action="ignore"):  # Of a class that few people have.
        folds = list(stratified_folds(drawn, people, count)) if count > 1 else []
    return [fold for fold in folds if len(np.unique(y[fold[0]])) > y.max()]


def tuned_regression(
    x: np.ndarray, y: np.ndarray, sampling: Sampling
) -> LogisticRegression:
    """Unfitted. Its C is raised for as long as the cross-validated log loss falls."""
    folds = tuning_folds(y, sampling)
    if x.size > _MOST_NUMBERS_FOR_ALL_FOLDS:
        folds = folds[:1]
    best, best_score = LogisticRegression(), -np.inf
    for strength in _STRENGTHS if folds else ():
        regression = LogisticRegression(C=strength, max_iter=1000)
        score = np.mean(
            [_fold_score(regression, x, y, sampling.weights, *f) for f in folds]
        )
        if score <= best_score:
            break
        best, best_score = regression, float(score)
    return best


def _fold_score(
    regression: LogisticRegression,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    trained: np.ndarray,
    tested: np.ndarray,
) -> float:
    fitted_weights(regression, x[trained], y[trained], weights[trained])
    return log_likelihood(regression, x[tested], y[tested], weights[tested])


def log_likelihood(
    estimator: Any, x: np.ndarray, y: np.ndarray, sample_weight: Any = None
) -> float:
    """Unlike scikit-learn's scorer, it takes rows that lack some class."""
    probabilities, classes = estimator.predict_proba(x), estimator.classes_
    return -log_loss(y, probabilities, labels=classes, sample_weight=sample_weight)


def fitted_weights(
    regression: LogisticRegression, x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel and a bias for every class. Of two, scikit-learn keeps one."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regression.fit(x, y, weights)
    signs = [-0.5, 0.5] if len(regression.classes_) == 2 else 1
    return regression.coef_.T * signs, regression.intercept_ * signs
