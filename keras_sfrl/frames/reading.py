"""`read_table`: a user's file as a DataFrame."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import python_calamine

from keras_sfrl.frames import delimited, notation
from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.columns import as_frame, as_names

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROWS_THAT_TELL_A_HEADER = 2000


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
) -> pd.DataFrame:
    """Reads a CSV, TSV, Parquet or Excel file, and drops its titles and blank rows.

    Only Parquet's columns have types. Other cells stay text, so that `007` stays `007`
    until `TableClassifier` knows what its column is.

    Args:
        names: the column names, for a file with no header or to replace its header.
        header: whether the first row is a header. By default its cells tell.
        separator: by default, whichever of tab, `;`, `,`, `|` and space fits.
        decimal: the decimal mark, `"."` or `","`. Giving it also admits thousands
            separators, currency signs and percentages.
        date_format: a `strptime` format, or several, for dates that are not ISO.
        encoding: that of a text file.
        sheet: the name of a workbook's sheet. Needed if several hold a table.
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
            table = _with_header(_read_sheet(path, sheet), names, header)
        else:
            grid = delimited.read_grid(path, separator, encoding)
            table = _with_header(grid, names, header)
        if len(table) == 0:
            raise ValueError("It has no rows.")
        return _in_plain_notation(table, decimal, as_names(date_format))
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
    if sheet is None and 1 in (len(tables), len(sheets)):
        return [*tables, *sheets.values()][0]
    if sheet not in sheets:
        raise ValueError(f"Give --sheet, as one of {list(sheets)}.")
    return sheets[sheet]


def _with_header(
    grid: pd.DataFrame, names: Sequence[str] | None, header: bool | None
) -> pd.DataFrame:
    grid = _without_padding(grid)
    if grid.empty:
        return grid
    first = grid.iloc[0].tolist()
    if names is not None:
        names = as_names(names)
        if len(names) != len(first):
            raise ValueError(f"It has {len(first)} columns, and --names {len(names)}.")
    if header is None:
        header = first == names or _starts_with_header(grid, if_unsure=names is None)
    if names is None:
        if not header:
            raise ValueError(
                f"Its first row looks like data: {', '.join(first)[:60]}. Name the "
                f"{len(first)} columns with --names A,B,… or, if that row is the "
                "header, give --header (`names` and `header` in `read_table`)."
            )
        names = [name or f"column {place}" for place, name in enumerate(first, 1)]
    return grid.iloc[int(header) :].set_axis(names, axis=1).reset_index(drop=True)


def _without_padding(grid: pd.DataFrame) -> pd.DataFrame:
    """Drops spaces round cells, blank rows, blank margins and title rows."""
    grid = pd.DataFrame({place: _trimmed(cells) for place, cells in grid.items()})
    filled = (grid != "").to_numpy(bool)
    if not filled.any():
        return pd.DataFrame()
    widths = filled.sum(axis=1)
    is_title = (widths <= 2) & (2 * widths <= widths.max())
    rows = (widths > 0) & (np.arange(len(grid)) >= is_title.argmin())
    used = np.flatnonzero(filled[rows].any(axis=0))
    return grid.iloc[:, used[0] : used[-1] + 1][rows]


def _trimmed(cells: pd.Series) -> pd.Series:
    """As categories, which take a fraction of the memory and are trimmed once each."""
    codes, text = cells.factorize()
    text = pd.Series(text).str.strip().str.normalize("NFC")
    # After a space, as in `a, "b"`, the reader takes quotes for part of the cell.
    quoted = pd.Series(cells.unique()).str.fullmatch(r'\s+"[^"]*"\s*')
    return _as_categories(codes, text.mask(quoted, text.str.strip('"')))


def _as_categories(codes: np.ndarray, text: pd.Series) -> pd.Series:
    merged, distinct = text.factorize()
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], distinct))


def _starts_with_header(grid: pd.DataFrame, if_unsure: bool) -> bool:
    """A word above a column of numbers or dates settles it. Otherwise columns vote."""
    votes = 0
    for _, cells in grid.head(_ROWS_THAT_TELL_A_HEADER).items():
        levels = Levels.of(cells)
        top = levels.codes[0]
        if top < 0:
            continue
        is_value = np.asarray(levels.keys.str.fullmatch(r"[^a-z]*\d([^a-z]|\d[etz])*"))
        below = levels.codes[1:][levels.codes[1:] >= 0]
        if len(below) and is_value[below].all() and not is_value[top]:
            return True
        if levels.counts[top] > 1 or is_value[top]:
            votes -= 1
        elif 2 * len(levels.keys) < len(cells):
            votes += 1
    return votes > 0 or (votes == 0 and if_unsure)


def _in_plain_notation(
    table: pd.DataFrame, decimal: str | None, date_formats: Sequence[str]
) -> pd.DataFrame:
    """Also makes empty cells missing."""
    for place, (name, cells) in enumerate(table.items()):
        if pd.api.types.is_string_dtype(cells):
            codes, text = cells.factorize()
            text = pd.Series(text, name=name).astype("str")
            text = notation.rewritten(text, decimal, date_formats)
            table.isetitem(place, _as_categories(codes, text.mask(text == "")))
    return table
