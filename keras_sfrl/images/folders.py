"""The images in a folder, and what its subfolders or a table say of each."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from keras_sfrl.frames import columns, parquet
from keras_sfrl.frames.cells import MISSING_MARKS, Levels
from keras_sfrl.frames.classes import Classes, is_listed, read_classes
from keras_sfrl.frames.reading import read_table

FILE = "file"
# HEIC is listed so that such photos are refused by name, and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif"),
    *(".tiff", ".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_THUMBNAILS = "@eaDir"  # Synology's, beside every photo.
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_UNLABELED = re.compile(
    r"unlabell?ed([ _-]*(\d+|images?|photos?|pictures?|data))?", re.I
)


def read_images(
    folder: str | os.PathLike,
    table: pd.DataFrame | str | os.PathLike | None = None,
    *,
    file: str = FILE,
    only_listed: bool = False,
) -> pd.DataFrame:
    """Lists the images in a folder and below it, for `ImageClassifier`.

    Args:
        table: a DataFrame or a file, with a row for each image of which something is
            known, such as its label, its person or its groups.
        file: its column of paths, relative to `folder`.
        only_listed: leaves out the images that it has no row for.

    Returns:
        A row for each image, indexed and sorted by its path within the folder. The
        column `file` has its whole path, and the others are those of `table`.
    """
    names = pd.Index(names_in(folder := Path(folder)), object)
    known = pd.DataFrame(index=names)
    if table is not None:
        is_path = isinstance(table, str | os.PathLike)
        given = columns.as_frame(read_table(table) if is_path else table)
        file = columns.find(file, given.columns) or file
        known = _by_file(given, folder, names, file)
        known = known.dropna(subset=file) if only_listed else known
        known = known.drop(columns=[file, FILE], errors="ignore")
    known.insert(
        0, FILE, pd.Series([str(folder / n) for n in known.index], known.index, object)
    )
    return known


def is_for_images(folder: Path) -> bool:
    """As opposed to the parts of a Parquet table. Either may hold a stray other."""
    parts = len(parquet.parts_in(folder))
    return not parts or parts < sum(
        f.suffix.lower() in _SUFFIXES for f in folder.rglob("*")
    )


def names_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    names, visited, starts = [], set(), [folder]
    for start in starts:  # Links wait their turn, so a folder goes by its own name.
        for place, folders, files in os.walk(start):
            real = Path(place).resolve()
            if real in visited or real in folder.resolve().parents:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(f for f in folders if f[0] != "." and f != _THUMBNAILS)
            starts += filter(Path.is_symlink, (Path(place, name) for name in folders))
            within = Path(place).relative_to(folder)
            names += [
                (within / name).as_posix()
                for name in files
                if name[0] != "." and name.lower().endswith(_SUFFIXES)
            ]
    if not names:
        raise ValueError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}.")
    return sorted(names)


def subfolder_classes(names: Sequence[str], classes: Classes, unlabeled: Any) -> Levels:
    """Each subfolder is a class. Images in `unlabeled/`, or in none, have no label."""
    tops = pd.Series(_class_folders(names, classes, unlabeled), dtype=object)
    # Nobody leaves a folder's name out by calling it NA.
    sure = [name for name in tops.dropna().unique() if name.lower() in MISSING_MARKS]
    return read_classes(tops, "The labels", classes, unlabeled, sure)


def _class_folders(
    names: Sequence[str], classes: Classes, unlabeled: Any
) -> list[str | None]:
    listed = columns.as_names(classes) if is_listed(classes) else []
    tops = [
        top if slash and (top in listed or not _UNLABELED.fullmatch(top)) else None
        for top, slash, _ in (name.partition("/") for name in names)
    ]
    for top in {*filter(None, tops)} - {*columns.as_names(unlabeled)}:
        if classes is None and top.lower().startswith("unlabel"):
            raise ValueError(
                f"Is the folder {top!r} a class, or do its images have no label? "
                f'If it is a class, give `classes="all"`. If not, give '
                f"`unlabeled=[{top!r}]`."
            )
    splits = _SPLITS.intersection(top.lower() for top in tops if top)
    if len(splits) > 1:  # One "train" may be a class.
        raise ValueError(
            f"Each subfolder is a class, but {sorted(splits)} look like splits. "
            "Give the folder that holds the classes, or a `table`."
        )
    return tops


def _by_file(
    table: pd.DataFrame, folder: Path, names: pd.Index, file: str
) -> pd.DataFrame:
    """The table, with a row for each of `names`."""
    known = table.dropna(how="all")
    cells = columns.column(known, file, "to take file names from")
    if (is_blank := cells.isna()).any():
        raise ValueError(f"The table's row {is_blank.idxmax()!r} names no file.")
    found = pd.Index(map(_spelled, names), object)
    listed = pd.Index(map(_spelled, cells), object)
    for root in folder.absolute(), folder:
        if not listed.isin(found).all():
            prefix = f"{_spelled(root)}/"
            listed = pd.Index([name.removeprefix(prefix) for name in listed], object)
    if listed.has_duplicates:
        raise ValueError(f"The table lists {listed[listed.duplicated()][0]!r} twice.")
    if len(absent := listed[~listed.isin(found)].sort_values()):
        raise ValueError(
            f"{len(absent):,} of the table's files are not among the folder's images, "
            f"such as {absent[0]!r}. The folder's are named like {names[0]!r}."
        )
    # As objects, lest the gaps turn whole numbers into floats.
    whole = known.select_dtypes(["integer", "bool"]).columns
    known = known.astype(dict.fromkeys(whole, object))
    return known.set_axis(listed).reindex(found).set_axis(names)


def _spelled(path: Any) -> str:
    # Windows's kind of path takes both kinds of slash, and drops a leading "./".
    return unicodedata.normalize("NFC", PureWindowsPath(str(path).strip()).as_posix())
