"""The classes that labels name, and which of them is the positive one."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from keras_sfrl.frames.cells import Levels, keys_of

MAX_CLASSES = 1000


def read_classes(labels: pd.Series, name: str) -> Levels:
    """In sorted order. Spellings that differ in case or a final stop are one class."""
    levels = Levels.of(labels, classes=True)
    if len(levels.keys) > MAX_CLASSES:
        raise ValueError(
            f"{name} must name at most {MAX_CLASSES:,} classes, and not be scores, "
            f"measurements or identifiers. Received: {len(levels.keys):,} values"
        )
    try:
        # The order of scikit-learn's `classes_`, which its scorers count on.
        return levels.sorted_by(pd.Series(levels.names(), dtype=object).to_numpy())
    except TypeError:
        return levels.in_order()


def as_classes(labels: pd.Series) -> pd.Categorical:
    levels = read_classes(labels, "The labels")
    return pd.Categorical.from_codes(levels.codes, pd.Index(levels.names(), object))


def class_keys(classes: Collection) -> list[str]:
    return keys_of(pd.Series(classes, dtype=object), classes=True).to_pylist()


def class_codes(levels: Levels, classes: Collection, name: str) -> Any:
    """For each row, the index of its class among `classes`, or -1 if it has none."""
    keys = class_keys(classes)
    for key, label in zip(levels.keys, levels.names(), strict=True):
        if key not in keys:
            raise ValueError(
                f"{name} must be among the classes {list(classes)}. Received: {label!r}"
            )
    return levels.codes_among(keys, -1, -1)


def positive_index(classes: Collection, positive: Any) -> int | None:
    """By default the last of two classes, as in scikit-learn, and none of more."""
    if positive is None:
        return 1 if len(classes) == 2 else None
    (key,), keys = class_keys([positive]), class_keys(classes)
    if key not in keys:
        raise ValueError(
            f"The positive class must be one of {list(classes)}. Received: {positive!r}"
        )
    return keys.index(key)
