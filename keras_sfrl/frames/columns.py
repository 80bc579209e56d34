"""Finds columns by name, and pairs inputs row for row."""

import difflib
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from keras_sfrl.frames.cells import same_cells


def as_frame(table: Any, name: str = "table") -> pd.DataFrame:
    """A DataFrame whose column names are text, with no spaces round them."""
    if not isinstance(table, pd.DataFrame):
        if sparse.issparse(table):
            raise ValueError(
                f"`{name}` is sparse, which is not supported. Pass `{name}.toarray()`, "
                "or the columns from before they were one-hot encoded."
            )
        if hasattr(table, "to_pandas"):
            table = table.to_pandas()
        elif isinstance(table, dict) or (
            isinstance(table, list | tuple) and np.ndim(table) == 2
        ):
            table = pd.DataFrame(table)
        elif (array := np.asarray(table)).ndim == 2:
            table = pd.DataFrame(array)
        else:
            raise ValueError(
                f"`{name}` must be a DataFrame or a dense array of rows and columns. "
                f"Reshape your data. Received: {type(table).__name__} of shape "
                f"{array.shape}"
            )
    return table.set_axis([str(column).strip() for column in table.columns], axis=1)


def as_series(values: Any, name: str) -> pd.Series:
    """Takes a list, an array or a table of one column."""
    if hasattr(values, "to_pandas"):  # Only its pandas form keeps its name and nulls.
        values = values.to_pandas()
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        return values
    if not isinstance(values, pd.api.extensions.ExtensionArray):
        # As objects, lest one text or NaN change the type of every other item.
        values = np.asarray(
            values, object if isinstance(values, list | tuple) else None
        )
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"`{name}` must hold one value per row. Received: shape {values.shape}"
            )
        values = values.ravel()
    return pd.Series(values)


def as_names(names: Any) -> list[str]:
    """Takes None, one name or several."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(name).strip() for name in ([names] if is_one else names)]


def find(name: str, choices: Sequence[str]) -> str | None:
    """That name, or else one that differs from it only in case."""
    alike = (choice for choice in choices if choice.lower() == name.lower())
    return name if name in choices else next(alike, None)


def nearest(name: str, choices: Sequence[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    return lowered[difflib.get_close_matches(name.lower(), lowered, 1, cutoff=0)[0]]


def require_columns(names: Iterable[str], present: Sequence[str], purpose: str) -> None:
    """`purpose` completes "The table has no column 'x' …"."""
    for name in names:
        if name not in present:
            hint = (
                f" The nearest is {nearest(name, present)!r}." if len(present) else ""
            )
            raise ValueError(f"The table has no column {name!r} {purpose}.{hint}")


def column(frame: pd.DataFrame, name: str, purpose: str) -> pd.Series:
    """The one column of that name. Exact copies count as one."""
    require_columns([name], frame.columns, purpose)
    if isinstance(found := frame[name], pd.Series):
        return found
    first, *others = (values for _, values in found.items())
    if not all(same_cells(first, other) for other in others):
        raise ValueError(f"Several different columns are named {name!r}: rename them.")
    return first


def select(frame: pd.DataFrame, names: Any, purpose: str) -> dict[str, pd.Series]:
    return {name: column(frame, name, purpose) for name in as_names(names)}


def require_paired(**inputs: Any) -> None:
    """Rows pair up by position. Refuses inputs where that cannot be what was meant.

    Pass them as the user did: an array has no index to disagree with.
    """
    inputs = {name: values for name, values in inputs.items() if values is not None}
    lengths = {
        name: len(values if isinstance(values, Sized) else np.asarray(values))
        for name, values in inputs.items()
    }
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"The inputs must have equally many rows. Received lengths: {lengths}"
        )
    indexes = [
        (name, values.index)
        for name, values in inputs.items()
        if isinstance(values, pd.Series | pd.DataFrame)
    ]
    for place, (name, index) in enumerate(indexes):
        for other_name, other in indexes[:place]:
            if not index.equals(other) and index.isin(other).mean() > 0.9:
                raise ValueError(
                    f"The indexes of `{other_name}` and `{name}` hold the same rows in "
                    "different orders. Pair them by index with `.reindex(...)`, or by "
                    "position with `.to_numpy()`."
                )
