"""Splits a text file into a grid of cells."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_SEPARATORS = "\t;,| "
_SAMPLE_LINES = 100
_LONGEST_ROW = 2**22


def read_grid(
    path: Path, separator: str | None, encoding: str
) -> tuple[pd.DataFrame, str]:
    """All cells as text, from the first line that is no title, and their separator."""
    with _lines_of(path, encoding) as file:
        lines = [line[:_LONGEST_ROW] for line in itertools.islice(file, _SAMPLE_LINES)]
        if lines and re.fullmatch(r"\ufeff?sep=.\s*", lines[0]):  # Excel's own hint.
            lines[0] = "\n"
        separator = separator or _likeliest_separator(lines)
        widths = _widths(lines, delimiter=separator)
    if not widths:
        return pd.DataFrame(), separator
    width = _usual(widths)[0]
    titles = next(line for line, cells in widths.items() if 2 * cells > width)

    def check_records() -> None:
        with _lines_of(path, encoding) as file:
            _require_whole_records(file, separator, width)

    try:
        grid = _parse(path, separator, encoding, width, titles)
    except ValueError:
        check_records()
        raise
    if any(_may_hold_rows(cells, separator, width) for cells in grid.columns):
        check_records()
    return grid.to_pandas(), separator


def _parse(
    path: Path, separator: str, encoding: str, width: int, titles: int
) -> pa.Table:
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
                block_size=_LONGEST_ROW,
                use_threads=False,  # Or rows would have no numbers.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=width > 1,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise ValueError(
            f"Row {ragged[0].number} has {ragged[0].actual_columns} cells, and most "
            f"have {width}: {ragged[0].text[:80]!r}. Mend it or, if {separator!r} "
            "is not what separates cells, give --separator."
        ) from error


@contextlib.contextmanager
def _lines_of(path: Path, encoding: str) -> Iterator[Iterable[str]]:
    usual_limit = csv.field_size_limit(_SAMPLE_LINES * _LONGEST_ROW)
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
            yield file
    finally:
        csv.field_size_limit(usual_limit)


def _may_hold_rows(cells: pa.ChunkedArray, separator: str, width: int) -> bool:
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks)
    if not any(b"\n" in text or b"\r" in text for text in texts):
        return False
    broken = cells.filter(pc.match_substring_regex(cells, r"[\r\n]"))
    return pc.max(pc.count_substring(broken, separator)).as_py() >= width - 1


def _require_whole_records(lines: Iterable[str], separator: str, width: int) -> None:
    """Arrow lets a stray quote swallow the rows below it, so this reads strictly."""
    record: list[str] = []

    def noted(line: str) -> str:
        record.append(line)
        return line

    reader = csv.reader(map(noted, lines), delimiter=separator, strict=True)
    while True:
        record.clear()
        try:
            next(reader)
            # A second stray quote may close the first.
            marks = [line.count(separator) for line in record if line.strip()]
            rows = sum(count >= width - 1 for count in marks)
            is_broken = rows * (width - 1) > 2 and rows > 0.8 * len(marks)
            is_broken &= 2 * marks.count(width - 1) > len(marks) > 1
        except csv.Error:
            is_broken = True
        except StopIteration:
            return
        start = reader.line_num - len(record) + 1
        if is_broken and len(record) > 1:
            raise ValueError(
                f"Line {start} opens a quote that takes in the lines below it: "
                f"{record[0].strip()[:80]!r}. Remove the quote, or put the cell in "
                "quotes and double those inside it."
            )
        if sum(len(line.encode()) for line in record) > _LONGEST_ROW:
            raise ValueError(
                f"The row on line {start} is longer than the limit of "
                f"{_LONGEST_ROW:,} bytes."
            )


def _widths(lines: list[str], **dialect: Any) -> dict[int, int]:
    """For each line that starts a row, its number of cells."""
    reader = csv.reader(lines, **dialect)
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
        widths = _widths(lines, delimiter=separator)
        if len(widths) <= 3:  # A stray quote may have left too few to tell by.
            unquoted = _widths(lines, delimiter=separator, quoting=csv.QUOTE_NONE)
            widths = unquoted if len(unquoted) > 2 * len(widths) else widths
        width, rows = _usual(widths)
        splits_most = width > 1 and 2 * rows > len(widths)
        return splits_most and separator != " ", rows if width > 1 else 0

    return max(_SEPARATORS, key=agreement)
