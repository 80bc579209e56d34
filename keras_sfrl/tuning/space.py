"""The settings that are searched, and their ranges."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
from keras_tuner import HyperParameters

from keras_sfrl.augmenters import ImageAugmenter, TableAugmenter, VectorAugmenter


class Range(NamedTuple):
    """Searched in whole numbers, if its ends are."""

    low: float
    high: float
    default: float
    sampling: str = "log"

    def declare(self, hp: HyperParameters, name: str) -> Any:
        kind = hp.Int if isinstance(self.low, int) else hp.Float
        return kind(
            name, self.low, self.high, sampling=self.sampling, default=self.default
        )


SPACE = {
    "top_k": Range(0.1, 1.0, 0.5),
    "temperature": Range(0.1, 1.0, 0.5),
    "learning_rate": Range(2e-4, 5e-3, 1e-3),
    "head_learning_rate": Range(2e-4, 1e-2, 1e-3),
    "head_steps": Range(1, 4, 1),
    "augmentation_strength": Range(0.25, 2.0, 1.0),
}
# A classifier's `corruption` is searched as a multiple of the one that it was given.
_OF_CLASSIFIERS = {
    "top_k": SPACE["top_k"],
    "learning_rate": Range(5e-4, 1e-2, 3e-3),
    "corruption": SPACE["augmentation_strength"],
}
OF_FEATURES = _OF_CLASSIFIERS | {"blend": Range(0.0, 1.0, 0.5, "linear")}
OF_PIXELS = _OF_CLASSIFIERS | {
    "head_learning_rate": SPACE["head_learning_rate"],
    "supervision": Range(0.5, 1.0, 0.9, "linear"),
}
# What a strength multiplies in each augmenter, and the most that each may become.
_AMOUNTS = {
    TableAugmenter: {"rate": 1.0},
    VectorAugmenter: {"mix": 1.0, "noise": float("inf")},
    ImageAugmenter: dict.fromkeys(("brightness", "contrast", "saturation", "gray"), 1.0)
    | {"blur": 1.0, "hue": 0.5},
}


def choose(hp: HyperParameters, name: str, fixed: Mapping[str, Any]) -> Any:
    return fixed[name] if name in fixed else SPACE[name].declare(hp, name)


def has_strength(augmenter: keras.Layer) -> bool:
    return type(augmenter) in _AMOUNTS


def with_strength(augmenter: keras.Layer, strength: float) -> keras.Layer:
    """One of our augmenters, made milder or stronger. What is off stays off."""
    config = augmenter.get_config()
    for name, most in _AMOUNTS[type(augmenter)].items():
        config[name] = min(most, config[name] * strength)
    if config.get("crop_area"):
        config["crop_area"] = tuple(area**strength for area in config["crop_area"])
    return type(augmenter).from_config(config)
