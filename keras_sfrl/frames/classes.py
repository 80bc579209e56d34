"""The classes that labels name, and which of them is the positive one."""

from collections.abc import Collection
from typing import Any, Literal, TypeGuard

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import MISSING_MARKS, Levels, keys_of

Classes = Collection | Literal["all"] | None
MAX_CLASSES = 1000
_PLACEHOLDER = (
    r"-\d+|99+|[-–—.]+|#[a-z/0]+[!?]|<na>|\\n|n\.a|\((blank|empty)\)|nil|unknown|unk"
    r"|missing|tbd|unlabell?ed|no label|not labell?ed"
)
_ANSWER = r"-?\d+(\.0)?|yes|no|y|n"


def read_classes(
    labels: pd.Series,
    name: str,
    classes: Classes = None,
    unlabeled: Any = (),
    known: Collection = (),
) -> Levels:
    """In sorted order. Spellings that differ in case or a final stop are one class.

    Args:
        classes: the only ones that may occur, or "all" for whichever do. With None, a
            label that may as well mean "no label" is an error.
        unlabeled: the values that mean so, beside the usual marks of a missing cell.
        known: some that are classes, whatever they look like.
    """
    levels = Levels.of(labels, classes=True, missing=[""])
    if len(levels.keys) > MAX_CLASSES:
        raise ValueError(
            f"{name} must name at most {MAX_CLASSES:,} classes, and not be scores, "
            f"measurements or identifiers. Received: {len(levels.keys):,} values"
        )
    listed = list(classes) if is_listed(classes) else None
    sure = {*class_keys([*known, *(listed or ())])}
    levels = levels.without(class_keys(_as_list(unlabeled)))
    named = levels.marks_that_may_be_names() if listed is None else set()
    levels = levels.without({*MISSING_MARKS} - sure - named)
    levels = _sorted(levels)
    if listed is not None:
        class_codes(levels, listed, name)
    elif classes is None:
        for key in sorted((named | _placeholders(levels)) - sure):
            raise undecided_label(levels.names()[levels.keys.get_loc(key)], levels)
    return levels


def _sorted(levels: Levels) -> Levels:
    """As scikit-learn's `classes_` are, which its scorers count on."""
    try:
        return levels.sorted_by(pd.Series(levels.names(), dtype=object).to_numpy())
    except TypeError:
        return levels.in_order()


def is_listed(classes: Classes) -> TypeGuard[Collection]:
    if isinstance(classes, str) and classes != "all":
        raise ValueError(f'`classes` must be a list or "all". Received: {classes!r}')
    return not isinstance(classes, str | None)


def _as_list(values: Any) -> list:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _placeholders(levels: Levels) -> set[str]:
    """Such as -1 beside 0 and 1. Beside 1 alone, or beside -2, it is a class."""
    if len(keys := levels.keys) <= 2:
        return set()
    is_suspect = np.asarray(keys.str.fullmatch(_PLACEHOLDER), bool)
    numbers = levels.numbers
    # A number is suspect only if it stands apart from the rest.
    rest = numbers[~is_suspect]
    are_signed = np.sum((numbers < 0) & (numbers % 9 != 0)) > 1 or (rest < 0).any()
    is_suspect = is_suspect & ~((numbers < 0) & are_signed)
    is_suspect &= ~((numbers > 0) & (rest > 20).any())
    others = levels.values[~is_suspect & (keys != "none")].astype(str)
    # Python's None, once it has been made text, is spelled unlike its neighbors.
    is_pythons = "None" in levels.values and others.str.islower().all()
    if is_pythons or others.str.lower().str.fullmatch(_ANSWER).all():
        is_suspect = is_suspect | (keys == "none")
    return set(keys[is_suspect])


def undecided_label(label: Any, levels: Levels) -> ValueError:
    names = levels.names()
    listing = f"classes={names}" if len(names) <= 6 else 'classes="all"'
    return ValueError(
        f"Is {label!r} a class, or does it mean no label? If it is a class, give "
        f"`{listing}` (--classes all). If not, give `unlabeled=[{label!r}]` "
        f"(--unlabeled={label})."
    )


def class_keys(classes: Collection) -> list[str]:
    if len(classes) == 0:
        return []
    return keys_of(pd.Series(classes, dtype=object), classes=True).to_pylist()


def class_codes(levels: Levels, classes: Collection, name: str) -> Any:
    """For each row, the index of its class among `classes`, or -1 if it has none."""
    keys = class_keys(classes)
    for key, label in zip(levels.keys, levels.names(), strict=True):
        if key not in keys:
            raise ValueError(
                f"{name} must be among the classes {list(classes)}. Received: "
                f"{label!r}. If that means no label, give `unlabeled=[{label!r}]` "
                f"(--unlabeled={label})."
            )
    return levels.codes_among(keys, -1, -1)


def read_codes(labels: pd.Series, classes: Collection, unlabeled: Any) -> np.ndarray:
    """`class_codes`, for labels that are yet to be read."""
    levels = read_classes(labels, "The labels", classes, unlabeled)
    return class_codes(levels, classes, "The labels")


def positive_index(classes: Collection, positive: Any) -> int | None:
    """By default the last of two classes, and none of more."""
    keys = class_keys(classes)
    if positive is None:
        return _last_of_two(list(classes), keys) if len(keys) == 2 else None
    (key,) = class_keys([positive])
    if key not in keys:
        raise ValueError(
            f"The positive class must be one of {list(classes)}. Received: {positive!r}"
        )
    return keys.index(key)


def _last_of_two(classes: list, keys: list[str]) -> int:
    """Sorting puts `Yes` before `no`, and `10` before `9`. Another order is meant."""
    if not all(isinstance(name, str) for name in classes) or classes[0] > classes[1]:
        return 1
    numbers = pd.to_numeric(keys, errors="coerce")
    first, second = keys if np.isnan(numbers).any() else numbers
    return int(first <= second)
