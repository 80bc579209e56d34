"""Splits a text file into a grid of cells."""

import collections
import csv
import io
import itertools
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

_SEPARATORS = "\t;,| "
_SAMPLE_LINES = 100
_LONGEST_LINE = 2**22


def read_grid(path: Path, separator: str | None, encoding: str) -> pd.DataFrame:
    """All cells as text, from the first line that is wide enough to be no title."""
    with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
        lines = list(itertools.islice(file, _SAMPLE_LINES))
    if lines and re.fullmatch(r"\ufeff?sep=.\s*", lines[0]):  # Excel's own hint.
        lines[0] = "\n"
    separator = separator or _likeliest_separator(lines)
    widths = _widths(lines, separator)
    if not widths:
        return pd.DataFrame()
    width = _usual(widths)[0]
    titles = next(line for line, cells in widths.items() if 2 * cells > width)
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(place) for place in range(width)]
    try:
        return pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=titles,
                encoding=encoding,
                block_size=_LONGEST_LINE,
                use_threads=False,  # Or rows would have no numbers.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).to_pandas()
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise ValueError(
            f"Row {ragged[0].number} has {ragged[0].actual_columns} cells, and most "
            f"have {width}: {ragged[0].text[:80]!r}. Mend it or, if {separator!r} "
            "is not what separates cells, give --separator."
        ) from error


def _widths(lines: list[str], separator: str) -> dict[int, int]:
    """For each line that starts a row, its number of cells."""
    reader = csv.reader(lines, delimiter=separator)
    widths, start = {}, 0
    for row in reader:
        if "".join(row).strip():
            widths[start] = len(row)
        start = reader.line_num
    return widths


def _usual(widths: dict[int, int]) -> tuple[int, int]:
    """The commonest width, and its number of rows."""
    counts = collections.Counter(widths.values())
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _likeliest_separator(lines: list[str]) -> str:
    """The one that splits the most rows alike. Spaces are the last resort."""

    def agreement(separator: str) -> tuple[bool, int]:
        widths = _widths(lines, separator)
        width, rows = _usual(widths)
        splits_most = width > 1 and 2 * rows > len(widths)
        return splits_most and separator != " ", rows if width > 1 else 0

    return max(_SEPARATORS, key=agreement)
