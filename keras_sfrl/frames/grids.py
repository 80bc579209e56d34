"""Finds the table in a grid of text cells: its margins, titles and header."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.columns import as_names
from keras_sfrl.frames.stray_rows import NUMBER_OR_DATE

_ROWS_THAT_TELL_A_HEADER = 2000
_MOST_TITLES = 20


def table_in(
    grid: pd.DataFrame,
    names: Sequence[str] | None,
    header: bool | None,
    keep_blank_rows: bool,
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and its header as it is written."""
    whole = pd.DataFrame({place: _trimmed(cells) for place, cells in grid.items()})
    grid = whole[(whole != "").to_numpy(bool).any(axis=1)]
    if grid.empty:
        return pd.DataFrame(), []
    titles = _count_titles(grid)
    used = np.flatnonzero((grid[titles:] != "").to_numpy(bool).any(axis=0))
    grid = grid.iloc[:, used[0] : used[-1] + 1]
    first = grid.iloc[titles].tolist()

    if names is not None:
        names = as_names(names)
        if len(names) != len(first):
            raise ValueError(f"It has {len(first)} columns, and --names {len(names)}.")
    if header is None:
        is_named = str(first).lower() == str(names).lower()
        header = is_named or _starts_with_header(grid[titles:], if_unsure=names is None)
    if names is None:
        if not header:
            raise ValueError(
                f"Its first row looks like data: {', '.join(first)[:60]}. Name the "
                f"{len(first)} columns with --names A,B,… or, if that row is the "
                "header, give --header (`names` and `header` in `read_table`)."
            )
        names = [name or f"column {place}" for place, name in enumerate(first, 1)]
    # With no header below it, a sparse row is likelier a record than a title.
    rows = grid[titles + 1 :] if header else grid
    if keep_blank_rows:
        start = grid.index[titles] + 1 if header else grid.index[0]
        rows = whole.loc[start:, grid.columns]
    table = rows.set_axis(names, axis=1).reset_index(drop=True)
    return table, first if header else list(names)


def _count_titles(grid: pd.DataFrame) -> int:
    """Rows of a cell or two, and any others with gaps above a clear header."""
    widths = (grid != "").to_numpy(bool).sum(axis=1)
    widest = widths.max()
    below_gaps = int((widths < widest - 1).argmin())
    if 0 < below_gaps <= _MOST_TITLES:
        has_values = grid.iloc[below_gaps].str.lower().str.fullmatch(NUMBER_OR_DATE)
        if not has_values.any() and _starts_with_header(grid[below_gaps:], False):
            return below_gaps
    return int(((widths <= 2) & (2 * widths <= widest)).argmin())


def _trimmed(cells: pd.Series) -> pd.Series:
    """As categories, which take a fraction of the memory and are trimmed once each."""
    codes, distinct = cells.factorize()
    written = pd.Series(distinct)
    text = written.str.strip()
    if not text.str.isascii().all():
        text = text.str.normalize("NFC")
    # After a space, as in `a, "b"`, the reader takes quotes for part of the cell.
    quoted = written.str.fullmatch(r'\s+"[^"]*"\s*')
    return as_categories(codes, text.mask(quoted, text.str.strip('"')))


def as_categories(codes: np.ndarray, text: pd.Series) -> pd.Series:
    merged, distinct = text.factorize()
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], distinct))


def _starts_with_header(grid: pd.DataFrame, if_unsure: bool) -> bool:
    """A word above a column of numbers or dates settles it. Otherwise columns vote."""
    votes, grid = 0, grid.head(_ROWS_THAT_TELL_A_HEADER)
    if grid.shape[1] > 1:  # It recurs where files were joined, perhaps after a BOM.
        later = grid.iloc[:, 1:].to_numpy(object)
        is_copy = (later == later[0]).all(axis=1)
        is_copy[0] = False
        grid = grid[~is_copy] if 10 * is_copy.sum() < len(grid) else grid
    for _, cells in grid.items():
        levels = Levels.of(cells)
        top = levels.codes[0]
        if top < 0:
            continue
        is_value = np.asarray(levels.keys.str.fullmatch(NUMBER_OR_DATE))
        below = levels.codes[1:][levels.codes[1:] >= 0]
        if len(below) and is_value[below].all() and not is_value[top]:
            return True
        if levels.counts[top] > 1 or is_value[top]:
            votes -= 1
        elif 2 * len(levels.keys) < len(cells):
            votes += 1
    return votes > 0 or (votes == 0 and if_unsure)
