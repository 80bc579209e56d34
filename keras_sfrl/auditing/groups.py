"""Each row's group: the intersection of its values in the sensitive columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels

MISSING_GROUP = "(missing)"
MAX_GROUPS = 10_000


def sensitive_columns(features: Any) -> dict[str, pd.Series]:
    """Takes one column, or several as a DataFrame, a dict or a 2D array."""
    if isinstance(features, Mapping):
        found = {str(k): columns.as_series(v, str(k)) for k, v in features.items()}
    elif np.ndim(features) == 2:
        frame = columns.as_frame(features)
        if not hasattr(features, "columns"):
            frame = frame.add_prefix("group_")
        found = {name: columns.column(frame, name, "") for name in frame.columns}
    else:
        values = columns.as_series(features, "sensitive_features")
        found = {"group" if values.name is None else str(values.name).strip(): values}
    if not found:
        raise ValueError("An audit needs at least one sensitive column.")
    return found


def named_inputs(features: Any) -> dict[str, Any]:
    """What the user gave, for `require_paired`."""
    if isinstance(features, Mapping):
        return {f"sensitive {name}": values for name, values in features.items()}
    return {"sensitive_features": features}


def intersect(sensitive: Mapping[str, pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, and the names of the groups that occur, in order."""
    group = np.zeros(1, int)
    names: dict[str, np.ndarray] = {}
    for name, cells in sensitive.items():
        levels = Levels.named(cells)
        _require_few(len(levels.keys), sensitive)
        if getattr(cells.dtype, "ordered", False):
            levels = levels.sorted_by(cells.cat.categories.get_indexer(levels.values))
        else:
            levels = levels.in_order()
        values = np.array([*levels.names(), MISSING_GROUP], object)
        codes = np.where(levels.codes < 0, len(values) - 1, levels.codes)
        finer = group * len(values) + codes
        group, occurring = pd.factorize(finer, sort=True)
        _require_few(len(occurring), sensitive)
        coarser, own = np.divmod(occurring, len(values))
        names = {**{k: v[coarser] for k, v in names.items()}, name: values[own]}
    index = pd.MultiIndex.from_arrays(list(names.values()), names=list(names))
    return group, index if index.nlevels > 1 else index.get_level_values(0)


def _require_few(count: int, sensitive: Mapping[str, pd.Series]) -> None:
    if count > MAX_GROUPS:
        raise ValueError(
            f"The columns {list(sensitive)} make {count:,} groups, and an audit takes "
            f"{MAX_GROUPS:,}. Put numbers into bands, as `pandas.cut` does."
        )


def group_name(values: Iterable, names: Iterable[str]) -> str:
    """`Female, Black`. A bare number gets its column's name: `Female, band 2`."""
    return ", ".join(
        value
        if isinstance(value, str) and value[:1].isalpha() and not _is_answer(value)
        else f"{name} {value}"
        for name, value in zip(names, values, strict=True)
    )


def _is_answer(value: str) -> bool:
    return value.lower() in ("yes", "no", "true", "false")
