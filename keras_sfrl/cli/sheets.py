"""The sheet of examples to label, and the way of its labels back to their rows.

A row's `key` is a hash of what the sheet shows of it, or of its photo or vector. So it
finds the row wherever that has moved, and tells nothing of any column that is withheld.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_sfrl.frames import columns
from keras_sfrl.frames.classes import class_keys, read_classes

if TYPE_CHECKING:
    from keras_sfrl.classifier.estimator import Classifier
    from keras_sfrl.classifier.examples import Examples

KEY, ROW, UNNAMED_LABEL = "sfrl_key", "row", "label"


def sheet_of(
    classifier: "Classifier",
    examples: "Examples",
    rows: np.ndarray,
    cells: pd.DataFrame,
    is_numbered: bool,
) -> pd.DataFrame:
    """`cells` are what to show of each of those rows."""
    label = str(classifier.label_ or UNNAMED_LABEL)
    cells = cells.drop(columns=[label, KEY], errors="ignore").reset_index(drop=True)
    prints = classifier.identities(examples.take(rows), list(cells))
    is_table = examples.inputs is examples.table
    if ROW not in (examples.table if is_table else cells) and is_numbered:
        cells.insert(0, ROW, rows + 1)
    # The letter keeps a spreadsheet from taking it for a number.
    return cells.assign(**{label: None, KEY: [f"k{each:016x}" for each in prints]})


def require_unfilled(path: Path, sheet: pd.DataFrame, label: object) -> None:
    """Its labels may be the only copy."""
    name = columns.find(str(label or UNNAMED_LABEL), sheet.columns)
    if KEY in sheet and name is not None and sheet[name].notna().any():
        raise ValueError(f"{path} holds labels, so it is kept. Give another --out.")


def page_of(
    classifier: "Classifier", photos: "Examples", files: pd.Series, sheet: str
) -> str:
    from keras_sfrl.auditing.report import render  # Few commands need its imports.

    pairs = zip(classifier.shown(photos), files, strict=True)
    shown = [each._replace(name=file) for each, file in pairs]
    return render("suggestions.html", shown=shown, sheet=sheet)


def with_sheets(
    classifier: "Classifier",
    examples: "Examples",
    labels: pd.Series,
    sheets: dict[Path, pd.DataFrame],
) -> tuple[pd.Series, np.ndarray]:
    """The labels with those of the filled sheets, and which rows these reached."""
    settings = "all", classifier.unlabeled
    levels = read_classes(labels, "The labels", *settings)
    has_label = levels.codes >= 0
    merged, is_picked = labels.to_numpy(object, copy=True), np.zeros(len(labels), bool)
    known: dict[tuple, np.ndarray] = {}
    for path, sheet in sheets.items():
        name = _label_column(path, sheet, str(labels.name or UNNAMED_LABEL))
        given = read_classes(sheet[name], f"The labels in {path}", *settings)
        is_new = ~given.keys.isin(levels.keys)
        if is_new.any() and classifier.classes is None:
            raise ValueError(
                f"{path} has the label {given.values[is_new][0]!r}, which is none of "
                f"{levels.names()[:10]}. Spell it as those are or, if it is a new "
                "class, give --classes all."
            )
        sheet = sheet[given.codes >= 0]
        if sheet.empty:
            raise ValueError(f"{path} has no label yet: fill in its column {name!r}.")
        shown = tuple(_unescaped(n, examples.table.columns) for n in sheet if n != name)
        shown = tuple(n for n in shown if n in examples.table and n != KEY)
        if shown not in known:
            known[shown] = classifier.identities(examples, shown)
        places = _places(path, sheet[KEY], known[shown])
        for line, label, rows in zip(sheet.index, sheet[name], places, strict=True):
            row = _choose(rows, has_label, is_picked)
            if has_label[row] and len({*class_keys([merged[row], label])}) > 1:
                raise ValueError(
                    f"Row {line + 1} of {path} says {label!r} of an example that "
                    f"already has the label {merged[row]!r}. Clear one of the two."
                )
            merged[row], has_label[row], is_picked[row] = label, True, True
    return pd.Series(merged, labels.index, name=labels.name), is_picked


def _label_column(path: Path, sheet: pd.DataFrame, name: str) -> str:
    if KEY not in sheet:
        raise ValueError(
            f"{path} has no column {KEY!r}. Give a sheet that `suggest` wrote."
        )
    found = columns.find(name, sheet.columns) or columns.find(
        UNNAMED_LABEL, sheet.columns
    )
    if found is None:
        raise ValueError(f"{path} has no column {name!r} to take labels from.")
    return found


def _unescaped(name: str, present: Sequence[str]) -> str:
    """A name that looks like a formula was written behind a quote."""
    return name if name in present else name.removeprefix("'")


def _places(path: Path, keys: pd.Series, prints: np.ndarray) -> list[np.ndarray]:
    """For each key, the rows that have it."""
    text = keys.astype("str").str.strip().str.lower()
    is_whole = text.str.fullmatch(r"k[0-9a-f]{16}").fillna(False)
    wanted = np.array(
        [int(key[1:], 16) for key in text.where(is_whole, "k0")], "uint64"
    )
    rows = np.flatnonzero(np.isin(prints, wanted))
    found = pd.Series(rows).groupby(prints[rows]).indices
    if lost := [
        line + 1
        for line, key in zip(keys.index, wanted, strict=True)
        if key not in found
    ]:
        raise ValueError(
            f"{len(lost):,} labeled rows of {path}, such as row {lost[0]}, match no "
            "example. Theirs were changed or removed since, or the sheet has lost a "
            "column or a key."
        )
    return [rows[found[key]] for key in wanted]


def _choose(rows: np.ndarray, has_label: np.ndarray, is_picked: np.ndarray) -> int:
    """Of rows that look alike: one that a sheet reached, or else an unlabeled one."""
    return int(min(rows, key=lambda row: (not is_picked[row], has_label[row])))
