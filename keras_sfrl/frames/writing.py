"""Writes tables, and makes values ready for JSON."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.files import new_file

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLE_SUFFIXES = (*_SEPARATORS, ".parquet")


def to_plain(value: Any) -> Any:
    """In JSON's types. A value of any other type becomes its text."""
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if pd.api.types.is_list_like(value):
        return [to_plain(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


def write_table(
    table: pd.DataFrame,
    path: str | os.PathLike,
    overwrite: bool,
    encoding: str = "utf-8",
) -> None:
    with new_file(path, overwrite, TABLE_SUFFIXES) as draft:
        if draft.suffix == ".parquet":
            table.to_parquet(draft, index=False)
            return
        table = table.apply(_without_formulas)
        table.columns = _without_formulas(table.columns.to_series())
        table.to_csv(
            draft, sep=_SEPARATORS[draft.suffix], index=False, encoding=encoding
        )


def _without_formulas(cells: pd.Series) -> pd.Series:
    """A spreadsheet would run `=1+1`, and takes `'=1+1` for text."""
    if cells.dtype.kind != "O":
        return cells
    text = cells.astype("str")
    would_run = text.str.match(r"\s*[-+=@].") & ~text.str.fullmatch(r"[-+][\d.]+")
    return text.mask(would_run, "'" + text)
