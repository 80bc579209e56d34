"""How rows came to be in the data, which every estimate has to allow for."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from keras_sfrl import checks
from keras_sfrl.classifier.examples import Examples
from keras_sfrl.frames.classes import class_keys
from keras_sfrl.frames.row_facts import read_weights
from keras_sfrl.people import People, among


class Sampling(NamedTuple):
    """
    Attributes:
        is_picked: whether a row was labeled for being hard. It is then trained on, and
            kept out of all that estimates.
        weights: how much each row counts in training.
        survey_weights: the same without class weights, for figures that are reported.
    """

    people: People
    is_picked: np.ndarray
    weights: np.ndarray
    survey_weights: np.ndarray

    @classmethod
    def plain(cls, count: int, people: People = None) -> Self:
        return cls(people, np.zeros(count, bool), *np.ones((2, count), "float32"))

    @classmethod
    def of(
        cls,
        examples: Examples,
        people: People,
        classes: np.ndarray,
        names: Any,
        class_weight: Any,
    ) -> Self:
        is_labeled, weights = classes >= 0, np.ones(len(classes))
        if examples.weights is not None:
            weights = read_weights(examples.weights, is_labeled)
            if len(np.unique(classes[is_labeled & (weights > 0)])) < 2:
                raise ValueError(
                    "`sample_weight` leaves only one class with any weight."
                )
        is_picked = examples.is_picked & is_labeled
        is_drawn = is_labeled & ~is_picked
        by_class = _by_class(class_weight, names, classes[is_drawn], weights[is_drawn])
        return cls(people, is_picked, weights * by_class[classes], weights)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(among(self.people, rows), *(part[rows] for part in self[1:]))

    def drawn(self, classes: np.ndarray) -> np.ndarray:
        """The classes of the rows that were labeled at random, and -1 for the rest."""
        return np.where(self.is_picked, -1, classes)


def _by_class(
    setting: Any, names: Any, classes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each of the `names`. "balanced" goes by `classes` and `weights`."""
    if setting == "balanced":
        sums = np.bincount(classes, weights, len(names))
        return sums.max() / np.where(sums > 0, sums, np.inf).clip(None, sums.max())
    found, keys = np.ones(len(names)), class_keys(names)
    given = {} if setting is None else setting
    if not isinstance(given, Mapping) or not {*class_keys([*given])} <= {*keys}:
        rule = f'"balanced", or a dict by the classes {list(names)}'
        raise checks.refuse("class_weight", rule, setting)
    for key, weight in zip(class_keys([*given]), given.values(), strict=True):
        found[keys.index(key)] = checks.positive_number("class_weight", weight)
    return found
