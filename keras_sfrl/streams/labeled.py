"""The labeled set: read, checked before training, then drawn in batches."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_sfrl._types import Nested
from keras_sfrl.method.networks import Labeled
from keras_sfrl.people import People, among, representatives, with_their_others
from keras_sfrl.streams import sources

MAX_STREAMED_ROWS = 2_000_000
MAX_STREAMED_BYTES = 8 * 2**30

Redraw = Callable[[], Labeled]


def read_labeled(
    source: Any, num_classes: int, name: str = "labeled"
) -> tuple[Labeled, int | None]:
    """All rows of `source` in memory, and its batch size if it is a stream."""
    if source is None:
        raise ValueError(f"The method needs labeled rows: pass `{name}=(x, y)`.")
    batch_size = None
    if sources.is_stream(source):
        source, batch_size = _read_stream(source, name)
    _require_pair(source, name)

    x, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(source))
    y = np.asarray(y) if isinstance(y, list) else y
    weights = np.ones(len(y)) if weights is None else weights
    weights = np.asarray(weights) if isinstance(weights, list) else weights
    x, y, weights = sources.in_floatx(sources.as_arrays((x, y, weights), name))
    if len(weights) == 0:
        raise ValueError(f"`{name}` has no rows.")
    sources.require_finite((x, y, weights), name)
    _check_labels(y, num_classes, name)
    if weights.size != len(y) or weights.min() < 0:
        raise ValueError(
            f"The sample weights in `{name}` must be one number per row, none "
            f"negative. Received: shape {weights.shape}, least {weights.min()}"
        )
    return Labeled(x, y, weights.ravel().astype(keras.config.floatx())), batch_size


def _require_pair(data: Any, name: str) -> None:
    is_sequence = isinstance(data, tuple | list)
    if not is_sequence or len(data) not in (2, 3) or not hasattr(data[1], "__len__"):
        raise ValueError(
            f"`{name}` must be `(x, y)` or `(x, y, sample_weight)`, or yield such "
            f"batches. Received: {type(data).__name__}"
            + (f" of length {len(data)}" if is_sequence else "")
        )


def _read_stream(source: Any, name: str) -> tuple[Nested, int]:
    advice = "`fit` repeats and reshuffles it itself, so drop any `.repeat()`."
    if sources.Stream.is_endless(source):
        raise ValueError(f"`{name}` is endless, and must be finite: {advice}")
    batches, rows, size = [], 0, 0
    for batch in sources.Stream(source, name).one_pass():
        _require_pair(batch, name)
        batches.append(sources.in_floatx(batch))
        rows += sources.row_count(batch)
        size += sum(array.nbytes for array in tree.flatten(batch))
        if rows > MAX_STREAMED_ROWS or size > MAX_STREAMED_BYTES:
            raise ValueError(
                f"`{name}` is read into memory, and may hold {MAX_STREAMED_ROWS:,} "
                f"rows and {MAX_STREAMED_BYTES // 2**30} GiB. "
                f"If it is endless: {advice}"
            )
    whole = tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
    return whole, max(map(sources.row_count, batches))


def check_label_shape(shape: tuple | None, num_classes: int, name: str) -> None:
    if shape is None or shape[1:] not in ((), (1,), (num_classes,)):
        raise ValueError(
            f"The labels in `{name}` must be one array, of shape (rows,), (rows, 1) "
            f"or, one-hot, (rows, {num_classes}). Received: {shape or 'several arrays'}"
        )


def _check_labels(y: Nested, num_classes: int, name: str) -> None:
    check_label_shape(getattr(y, "shape", None), num_classes, name)
    if y.shape[1:] == (num_classes,):
        rule = "one-hot"
        valid = np.isin(y, (0, 1)).all(axis=1) & (y.sum(axis=1) == 1)
    else:
        rule = f"whole numbers from 0 to {num_classes - 1} (num_classes={num_classes})"
        valid = np.isin(y, np.arange(num_classes)).ravel()
    if not valid.all():
        row = valid.argmin()
        raise ValueError(
            f"The labels in `{name}` must be {rule}. Received: {y[row]} in row {row}"
        )


def classes_of(labeled: Labeled) -> np.ndarray:
    y = labeled.y.reshape(len(labeled.y), -1)
    return y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0].astype(int)


def require_two_classes(labeled: Labeled) -> None:
    present = np.unique(classes_of(labeled)[labeled.weights > 0])
    if len(present) < 2:
        raise ValueError(
            "`labeled` must have rows of at least two classes to train on. "
            f"Received: only the classes {present.tolist()}"
        )


def with_class_weight(labeled: Labeled, class_weight: Any, num_classes: int) -> Labeled:
    if not isinstance(class_weight, dict) or not all(
        key in range(num_classes) and 0 <= weight < np.inf
        for key, weight in class_weight.items()
    ):
        raise ValueError(
            f"`class_weight` must map classes from 0 to {num_classes - 1} to finite "
            f"weights of 0 or more. Received: {class_weight}"
        )
    factors = [class_weight.get(index, 1) for index in range(num_classes)]
    by_row = np.array(factors, labeled.weights.dtype)[classes_of(labeled)]
    return labeled._replace(weights=labeled.weights * by_row)


def split_in_order(
    labeled: Labeled,
    order: np.ndarray,
    share: float,
    people: People = None,
    is_picked: np.ndarray | None = None,
) -> tuple[Labeled, Labeled]:
    """Rows to train on and rows to measure on: that share of each class, in `order`."""
    classes = classes_of(labeled)
    order = order[np.argsort(classes[order], kind="stable")]
    people = among(people, order)
    is_drawn = np.ones(len(order), bool) if is_picked is None else ~is_picked[order]
    places = representatives(people, np.where(is_drawn, classes[order], -1))
    is_next = np.diff(np.floor(share * np.arange(len(places) + 1))) > 0
    is_held = with_their_others(places[is_next], people, len(order))
    trained, held = order[~is_held], order[is_held & is_drawn]
    return sources.select_rows(labeled, trained), sources.take_rows(labeled, held)


def split_validation(labeled: Labeled, share: float) -> tuple[Labeled, Labeled]:
    """The first rows and, as in Keras, the last `share` of them."""
    cut = int(len(labeled.y) * (1 - share))
    if not 0 < cut < len(labeled.y):
        raise ValueError(
            "`validation_split` must leave labeled rows on both sides. "
            f"Received: {share}, with {len(labeled.y)} labeled rows"
        )
    first, last = slice(cut), slice(cut, None)
    return sources.take_rows(labeled, first), sources.take_rows(labeled, last)


def endless_batches(
    labeled: Labeled,
    size: int,
    rng: np.random.Generator | None,
    redraw: Redraw | None = None,
    copies: np.ndarray | None = None,
) -> Iterator[Labeled]:
    """Passes over the rows, reshuffled by `rng`, in batches of exactly `size`.

    A pass's last batch is filled from its first, so that k is always the same share.
    A shuffled pass has `copies` of each row, unless one batch holds them all.
    """
    while True:
        labeled = redraw() if redraw else labeled
        rows = len(labeled.y)
        if size == rows:
            labeled = sources.take_rows(labeled, slice(None))  # Were it a `Selection`.
            yield labeled
            continue
        order = np.arange(rows)
        if rng:
            order = rng.permutation(order if copies is None else order.repeat(copies))
        for batch in np.resize(order, (-(-len(order) // size), size)):
            yield sources.take_rows(labeled, batch)
