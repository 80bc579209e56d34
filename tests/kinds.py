"""A small task for each kind of input, and a quick classifier for it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import loans
import numpy as np
import pandas as pd
from pictures import squares

import keras_sfrl as sfrl


class Kind(NamedTuple):
    """`X` has 400 examples, of which the first 200 have a label, and `new` has 300."""

    make: Callable
    X: Any
    y: pd.Series
    new: Any
    truth: np.ndarray
    fitted: Callable


def tiny_backbone(side=8, seed=0):
    images, start = keras.Input((side, side, 3)), keras.initializers.HeNormal(seed)
    scaled = keras.layers.Rescaling(1 / 255)(images)
    patches = keras.layers.Conv2D(4, 4, 4, kernel_initializer=start)(scaled)
    return keras.Model(images, keras.layers.Flatten()(patches), name="tiny")


def vector_classifier(**settings):
    return sfrl.VectorClassifier(**loans.SMALL | settings)


def image_classifier(**settings):
    return sfrl.ImageClassifier(
        **loans.SMALL | {"backbone": tiny_backbone()} | settings
    )


def vectors(count, seed=0):
    """Their features are on scales far apart, and far from zero."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    standard = rng.normal(size=(count, 12)) + y[:, None]
    return ((standard + 9) * np.logspace(-3, 3, 12)).astype("float32"), y


def _kind(make, draw):
    (x, y), (new, truth), names = draw(400), draw(300, 1), np.array(["no", "yes"])
    labels = pd.Series(names[y]).where(np.arange(400) < 200)
    fitted = functools.cache(lambda: make().fit(x, labels))
    return Kind(make, x, labels, new, names[truth], fitted)


KINDS = {
    "table": Kind(
        loans.make_classifier,
        loans.TRAIN,
        loans.TRAIN.repaid,
        loans.TEST,
        loans.TEST.repaid.to_numpy(),
        loans.fitted,
    ),
    "vectors": _kind(vector_classifier, vectors),
    "images": _kind(image_classifier, squares),
}
