"""Reads a sheet of a workbook as a grid of cells."""

import datetime
import functools
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum


def read_grid(path: Path, sheet: str | None) -> tuple[pd.DataFrame, set[str]]:
    """All cells as text, and those of them that the sheet holds as fractions."""
    with CalamineWorkbook.from_path(path) as book:
        # The reader knows the merged cells of Excel's formats alone.
        has_merged = path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
        found = _sheet_in(book, sheet, has_merged)
    rows: list[list[Any]] = found.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (has_merged and found.merged_cell_ranges) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    fractions = {
        str(cell) for row in rows for cell in row if type(cell) is float and cell % 1
    }
    return pd.DataFrame([list(map(_text, row)) for row in rows], dtype="str"), fractions


def _sheet_in(
    book: CalamineWorkbook, wanted: str | None, has_merged: bool
) -> CalamineSheet:
    load = functools.partial(book.get_sheet_by_name, load_merged_cells=has_merged)
    names = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    if wanted in names:
        return load(wanted)
    if wanted is None:
        sheets = list(map(load, names))
        candidates = [sheet for sheet in sheets if sheet.width > 1] or sheets
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(f"Give --sheet, as one of {names}.")


def _text(cell: Any) -> str:
    if type(cell) is float and cell.is_integer():
        return str(int(cell))
    return f"{cell} 00:00:00" if type(cell) is datetime.date else str(cell)
