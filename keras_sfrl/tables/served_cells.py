"""`to_matrix` once more, in TensorFlow's own operations, which a server can run."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_sfrl._types import Tensor
from keras_sfrl.frames import cells, dates
from keras_sfrl.tables.schema import MISSING, OTHER, Column
from keras_sfrl.tables.values import LARGEST

# TensorFlow would lower these by their context, and Arrow does it letter by letter.
_LOWERED_ALONE = {"İ": "i", "Σ": "σ"}
_OTHER_ISO_FORMS = {
    r"^(\d{4})/(\d\d)/": r"\1-\2-",
    r"^(.{10}[t ]\d\d)(\d\d)(\d\d)": r"\1:\2:\3",
    r"^(.{10}[t ]\d\d)(\d\d)": r"\1:\2",
}
_ISO = (
    r"(\d{4})-(\d\d)-(\d\d)(?:[t ](\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?"
    r" ?(?:z|([+-])(\d\d?)(?::?(\d\d?))?)?)?"
)
_FIELDS = r"\1 \2 \3 0\4 0\5 0\6 \71 0\8 0\9"  # A field that is absent reads as 0.
_NEARLY_ISO = r".{10}[t ]\d([^\d:].*)?"


def read_columns(schema: Sequence[Column], inputs: dict[str, Tensor]) -> Tensor:
    return tf.stack([_read(column, inputs[column.name]) for column in schema], axis=1)


def _read(column: Column, values: Tensor) -> Tensor:
    if column.kind == "number":
        known = tf.clip_by_value(values, -LARGEST, LARGEST)
        return tf.where(tf.math.is_nan(values), MISSING, known)
    distinct, places = tf.unique(values)
    read = _codes if column.kind == "category" else _days
    if not column.notation.is_strict:
        distinct = _at_usual_width(distinct)
    return tf.gather(read(column, _keys(distinct)), places)


def _at_usual_width(text: Tensor) -> Tensor:
    first, last = min(cells.USUAL_WIDTHS), max(cells.USUAL_WIDTHS)
    usual = [cells.USUAL_WIDTHS.get(code, code) for code in range(first, last + 1)]
    letters = tf.strings.unicode_decode(text, "UTF-8")
    codes = letters.flat_values
    inside = tf.clip_by_value(codes, first, last)
    codes = tf.where(codes == inside, tf.gather(usual, inside - first), codes)
    return tf.strings.unicode_encode(letters.with_flat_values(codes), "UTF-8")


def _keys(text: Tensor) -> Tensor:
    """As `keys_of`."""
    text = tf.strings.lower(_replaced(text, _LOWERED_ALONE), "utf-8")
    return _replaced(text, cells.SPACE_RULES | cells.VALUE_RULES)


def _replaced(text: Tensor, rules: dict[str, str]) -> Tensor:
    for pattern, rewrite in rules.items():
        text = tf.strings.regex_replace(text, pattern, rewrite)
    return text


def _codes(column: Column, keys: Tensor) -> Tensor:
    known: dict[str, float] = dict.fromkeys(cells.MISSING_MARKS, MISSING)
    for code, key in enumerate(column.categories):
        known[key] = code
        if not column.notation.is_strict:  # TensorFlow cannot compose accents.
            known[unicodedata.normalize("NFD", key)] = code
    matches = keys[:, None] == list(known)
    codes = np.array(list(known.values()), "float32")
    found = tf.gather(codes, tf.argmax(matches, axis=1))
    return tf.where(tf.reduce_any(matches, axis=1), found, float(OTHER))


def _days(column: Column, keys: Tensor) -> Tensor:
    """As `Dates`. Other text is missing, but other forms of date are refused."""
    matches = tf.strings.regex_full_match
    is_local = ~matches(keys, dates.ISO_START)
    if not column.notation.is_strict:
        keys = _replaced(keys, dates.ZONE_RULES)
        is_local |= matches(keys, dates.HALF_DAY)
    is_local &= matches(keys, dates.LOCAL_DATE)
    rule = (
        f"The column {column.name!r} must hold ISO dates, such as 2024-12-31. Received:"
    )
    refusal = tf.Assert(~tf.reduce_any(is_local), [rule, keys[is_local]])

    mixed = matches(keys, r"\d{4}/\d\d-.*")
    with tf.control_dependencies([refusal]):
        text = _replaced(keys, _OTHER_ISO_FORMS)
    is_iso = matches(text, _ISO) & ~matches(text, _NEARLY_ISO) & ~mixed
    text = _replaced(tf.where(is_iso, text, "1970-01-01"), {f"^{_ISO}$": _FIELDS})
    fields = tf.strings.to_number(tf.strings.split(text).flat_values, "float64")
    year, month, day, *clock = tf.unstack(tf.reshape(fields, (-1, 9)), axis=1)
    hour, minute, second, east, zone_hour, zone_minute = clock

    first = _first_of_month(year, month)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1)
    is_valid &= day <= _first_of_month(year, month + 1) - first
    is_valid &= tf.maximum(hour, zone_hour) < 24
    is_valid &= tf.reduce_max([minute, second, zone_minute], axis=0) < 60
    minutes = 60 * hour + minute - east * (60 * zone_hour + zone_minute)
    days = first + day - 1 + (60 * minutes + second) / 86400
    return tf.where(is_iso & is_valid, tf.cast(days, "float32"), MISSING)


def _first_of_month(year: Tensor, month: Tensor) -> Tensor:
    """In days since 1970. Years are counted from March, so that leap days come last."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - 719468
