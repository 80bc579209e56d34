"""Keeps images' vectors between runs. They describe people, so it is private."""

import contextlib
import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import platformdirs

from keras_sfrl.frames.cells import warn

MAX_BYTES = 2**30
_CHECK_BYTES = 8
_SCHEMA = """
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB);
    CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS by_time ON uses (time);
"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")


def cache_file() -> Path:
    folder = os.environ.get("KERAS_SFRL_CACHE")
    return Path(folder or platformdirs.user_cache_dir("keras-sfrl"), "vectors.sqlite")


def clear_cache() -> None:
    """Deletes the vectors that `ImageClassifier` has kept of images."""
    for suffix in "", "-journal":
        Path(f"{cache_file()}{suffix}").unlink(missing_ok=True)


class Cache:
    """Values by key. Those unused for longest make room, and damaged ones are lost."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}

        def read(store: sqlite3.Connection) -> None:
            query = "SELECT CAST(value AS BLOB) FROM entries WHERE key = ?"
            for key in keys:
                (kept,) = store.execute(query, [key]).fetchone() or [None]
                if kept and kept == _sealed(key, value := kept[_CHECK_BYTES:]):
                    found[key] = value
            _mark_as_used(store, found)

        self._transact(read)
        return found

    def put(self, values: Mapping[bytes, bytes]) -> None:
        def write(store: sqlite3.Connection) -> None:
            entries = [(key, _sealed(key, value)) for key, value in values.items()]
            store.executemany("REPLACE INTO entries VALUES (?, ?)", entries)
            _mark_as_used(store, values)
            _make_room(store)

        self._transact(write)

    def _transact(self, work: Callable[[sqlite3.Connection], None]) -> None:
        """Training goes on without a cache that cannot be used."""
        for may_rebuild in (True, False) if self._is_on else ():
            try:
                with contextlib.closing(_connect()) as store, store:
                    store.executescript(_SCHEMA)
                    work(store)
                return
            except (OSError, sqlite3.Error) as error:
                name = getattr(error, "sqlite_errorname", "")
                if not (may_rebuild and name.startswith(_DAMAGE)):
                    self._is_on = False
                    warn(f"Going on without the cache {cache_file()}: {error}")
                    return
                with contextlib.suppress(OSError):
                    clear_cache()


def _connect() -> sqlite3.Connection:
    path = cache_file()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    path.chmod(0o600)  # SQLite gives its journal the same.
    return sqlite3.connect(path, timeout=30)


def _sealed(key: bytes, value: bytes) -> bytes:
    return hashlib.blake2b(key + value, digest_size=_CHECK_BYTES).digest() + value


def _mark_as_used(store: sqlite3.Connection, values: Mapping[bytes, bytes]) -> None:
    now = time.time()
    store.executemany("REPLACE INTO uses VALUES (?, ?)", ((key, now) for key in values))


def _make_room(store: sqlite3.Connection) -> None:
    in_use = """
        SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size
    """
    oldest = "SELECT key FROM uses ORDER BY time LIMIT 32"
    while store.execute(in_use).fetchone()[0] > MAX_BYTES and (
        keys := store.execute(oldest).fetchall()
    ):
        store.executemany("DELETE FROM entries WHERE key = ?", keys)
        store.executemany("DELETE FROM uses WHERE key = ?", keys)
