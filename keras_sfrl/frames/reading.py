"""`read_table`: a user's file as a DataFrame."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import python_calamine

from keras_sfrl.frames import delimited, grids, notation
from keras_sfrl.frames.columns import as_frame, as_names

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(
    path: str | os.PathLike,
    *,
    names: Sequence[str] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    verbatim: Sequence[str] = (),
) -> pd.DataFrame:
    """Reads a CSV, TSV, Parquet or Excel file, and drops its titles and blank rows.

    Only Parquet's columns have types. Others are categoricals of text, so that `007`
    stays `007` until `TableClassifier` knows what its column is.

    Args:
        names: the column names, for a file with no header or to replace its header.
        header: whether the first row is a header. By default its cells tell.
        separator: by default, whichever of tab, `;`, `,`, `|` and space fits.
        decimal: the decimal mark, `"."` or `","`. Giving it also admits thousands
            separators, currency signs and percentages.
        date_format: a `strptime` format, or several, for dates that are not ISO.
        encoding: that of a text file.
        sheet: the name of a workbook's sheet. Needed if several hold a table.
        verbatim: columns that `decimal` and `date_format` leave as they are written.
    """
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','. Received: {decimal!r}")
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator must be one character. Received: {separator!r}")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        if path.suffix.lower() in _PARQUET:
            table = _read_parquet(path)
        elif path.suffix.lower() in _WORKBOOKS:
            table = grids.table_in(_read_sheet(path, sheet), names, header)
        else:
            grid = delimited.read_grid(path, separator, encoding)
            table = grids.table_in(grid, names, header)
        if len(table) == 0:
            raise ValueError("It has no rows.")
        return _in_plain_notation(
            table, decimal, as_names(date_format), as_names(verbatim)
        )
    except (ValueError, LookupError, csv.Error, python_calamine.CalamineError) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"{path}: It is not {encoding} text. Give --encoding, such as cp1252 "
                "or utf-16 (`encoding` in `read_table`)."
            ) from error
        raise ValueError(f"{path}: {error}") from error


def _read_parquet(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path)
    return as_frame(table.reset_index(drop=not any(table.index.names)))


def _read_sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    sheets = pd.read_excel(
        path, None, header=None, dtype="str", na_filter=False, engine="calamine"
    )
    tables = [grid for grid in sheets.values() if grid.shape[1] > 1]
    candidates = tables or list(sheets.values())
    if sheet is None and len(candidates) == 1:
        return candidates[0]
    if sheet not in sheets:
        raise ValueError(f"Give --sheet, as one of {list(sheets)}.")
    return sheets[sheet]


def _in_plain_notation(
    table: pd.DataFrame,
    decimal: str | None,
    date_formats: Sequence[str],
    verbatim: Sequence[str],
) -> pd.DataFrame:
    """Also makes empty cells missing."""
    for place, (name, cells) in enumerate(table.items()):
        if pd.api.types.is_string_dtype(cells):
            codes, text = cells.factorize()
            text = pd.Series(text, name=name).astype("str")
            if name not in verbatim:
                text = notation.rewritten(text, decimal, date_formats)
            table.isetitem(place, grids.as_categories(codes, text.mask(text == "")))
    return table
