"""`read_table`: a user's file as a DataFrame."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import python_calamine

from keras_sfrl.frames import delimited, grids, notation, parquet, workbooks
from keras_sfrl.frames.columns import as_names
from keras_sfrl.frames.stray_rows import without_stray_rows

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
    keep_blank_rows: bool = False,
) -> pd.DataFrame:
    """Reads a CSV, TSV, Excel or Parquet file, or a folder of Parquet parts.

    Titles and blank rows are dropped. So, with a warning, are totals, footnotes, a row
    of units and repeats of the header.

    Only Parquet's columns have types. Others are categoricals of text, so that `007`
    stays `007` until `TableClassifier` knows what its column is.

    Args:
        names: the column names, for a file with no header or to replace its header.
        header: whether the first row is a header. By default its cells tell.
        separator: by default, whichever of tab, `;`, `,`, `|` and space fits.
        decimal: the decimal mark, `"."` or `","`, where numbers such as `1,234` leave
            it open. Giving it also rewrites the numbers plainly.
        date_format: a `strptime` format, or several, where dates such as `01/02/2024`
            leave it open. Giving it also rewrites the dates in ISO's form.
        encoding: that of a text file.
        sheet: the name of a workbook's sheet. Needed if several hold a table.
        verbatim: columns that `decimal` and `date_format` leave as they are written.
        keep_blank_rows: keeps rows whose cells are all empty, so that results line up
            with the file.
    """
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','. Received: {decimal!r}")
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator must be one character. Received: {separator!r}")
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    source: dict[str, Any] = {"decimal": decimal, "date_formats": as_names(date_format)}
    fractions: set[str] = set()
    try:
        if path.is_dir() or path.suffix.lower() in parquet.SUFFIXES:
            table = parquet.read(path)
            written = list(table.columns)
        else:
            if path.suffix.lower() in _WORKBOOKS:
                grid, fractions = workbooks.read_grid(path, sheet)
            else:
                grid, source["separator"] = delimited.read_grid(
                    path, separator, encoding
                )
            table, written = grids.table_in(grid, names, header, keep_blank_rows)
        if len(table) == 0:
            raise ValueError("It has no rows.")
        table = without_stray_rows(table, written, path)
        return _in_plain_notation(table, source, fractions, as_names(verbatim))
    except (
        ValueError,
        LookupError,
        csv.Error,
        pa.ArrowException,
        python_calamine.CalamineError,
    ) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(
                f"{path}: It is not {encoding} text. Give --encoding, such as cp1252 "
                "or utf-16 (`encoding` in `read_table`)."
            ) from error
        raise ValueError(f"{path}: {error}") from error


def _in_plain_notation(
    table: pd.DataFrame,
    source: dict[str, Any],
    fractions: set[str],
    verbatim: Sequence[str],
) -> pd.DataFrame:
    """Also makes empty cells missing, and notes what is known of the notation."""
    decimal, formats, source["typed"] = source["decimal"], source["date_formats"], []
    for place, (name, cells) in enumerate(table.items()):
        if pd.api.types.is_string_dtype(cells):
            codes, distinct = cells.factorize()
            text = pd.Series(distinct, name=name).astype("str")
            if is_typed := notation.has_only(fractions, text):
                source["typed"].append(name)
            if name not in verbatim and (decimal or formats):
                text = notation.rewritten(text, None if is_typed else decimal, formats)
            table.isetitem(place, grids.as_categories(codes, text.mask(text == "")))
    table.attrs[notation.SOURCE] = source
    return table
