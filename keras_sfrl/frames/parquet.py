"""Reads a Parquet file, or a folder of its parts."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from keras_sfrl.frames.columns import as_frame

SUFFIXES = (".parquet", ".pq")
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def read(path: Path) -> pd.DataFrame:
    table = _joined(path) if path.is_dir() else pyarrow.parquet.read_table(path)
    frame = table.to_pandas()
    for name, cells in zip(table.column_names, table.columns, strict=True):
        # As floats, which is how pandas makes room for a null, they would lose digits.
        if cells.type in _EXACT and cells.null_count and name in frame:
            frame[name] = cells.to_pandas(types_mapper=_EXACT.get).array
    return as_frame(frame.reset_index(drop=not any(frame.index.names)))


def _joined(folder: Path) -> pa.Table:
    files = sorted(map(str, parts_in(folder)), key=_in_counting_order)
    if not files:
        raise ValueError("It is a folder with no Parquet file in it.")
    schemas = list(map(pyarrow.parquet.read_schema, files))
    for file, schema in zip(files, schemas, strict=True):
        if odd := set(schema.names) ^ set(schemas[0].names):
            raise ValueError(f"Of {files[0]} and {file}, only one has {sorted(odd)}.")
    levels = Path(files[0]).relative_to(folder).parent.parts
    keys = [level.partition("=")[0] for level in levels if "=" in level]
    # As text, so that the folder `zip=01234` keeps its zero.
    named = pa.schema((key, pa.string()) for key in keys if key not in schemas[0].names)
    return pyarrow.dataset.dataset(
        files,
        pa.unify_schemas([*schemas, named], promote_options="permissive"),
        partitioning=pyarrow.dataset.partitioning(named, flavor="hive"),
        partition_base_dir=str(folder),
    ).to_table()


def parts_in(folder: Path) -> list[Path]:
    return [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part[0] in "._" for part in file.relative_to(folder).parts)
    ]


def _in_counting_order(name: str) -> str:
    """`part-2` before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
