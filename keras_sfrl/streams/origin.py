"""What a model knows of the data that it was trained on."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from keras_sfrl._types import Nested
from keras_sfrl.backends.keras_internals import is_tf_dataset
from keras_sfrl.fingerprints import Seen, fingerprints

_MARK = "keras_sfrl:"


@dataclasses.dataclass
class Origin:
    """
    Attributes:
        classes: their names by index. Empty if they had none.
        bit_depth: the bits in use in its 16-bit image files, if they were given.
        seen: its training images.
    """

    classes: list = dataclasses.field(default_factory=list)
    bit_depth: int | None = None
    seen: Seen | None = None

    def as_name(self) -> str:
        """As a dataset's name, which outlasts whatever is done to the dataset."""
        return _MARK + json.dumps([self.classes, self.bit_depth], default=str)

    @classmethod
    def of(cls, source: Any) -> Self:
        name = (source.options().dataset_name or "") if is_tf_dataset(source) else ""
        return cls(*json.loads(name[len(_MARK) :])) if name.startswith(_MARK) else cls()

    @classmethod
    def inherited_from(cls, encoder: Any) -> Self:
        """An encoder has seen the images of the model that it was part of."""
        return cls(seen=getattr(encoder, "trained_by", cls()).seen)

    def learn(self, labeled: Any, classes: Sequence | None, count: int) -> None:
        """From the `classes` that were given, or else from the labeled data."""
        found = Origin.of(labeled)
        names = found.classes if classes is None else checked_classes(classes, count)
        # The labels may have been mapped to fewer classes.
        if len(names) == count:
            self.classes = names
        self.bit_depth = found.bit_depth or self.bit_depth

    def note(self, prints: np.ndarray) -> None:
        if len(prints):
            self.seen = (self.seen or Seen.nothing()).plus(prints)

    def require_classes(self, classes: Sequence, whose: str) -> None:
        if not self.classes or not len(classes) or stand_for(classes, self.classes):
            return
        if _spelled(classes) != _spelled(self.classes):
            raise ValueError(
                f"The model was trained on the classes {self.classes}, and {whose} "
                f"{list(classes)}."
            )

    def require_depth(self, source: Any, name: str) -> None:
        if (depth := Origin.of(source).bit_depth) and self.bit_depth not in (
            None,
            depth,
        ):
            raise ValueError(
                f"The model was trained with bit_depth={self.bit_depth}, and `{name}` "
                f"was read with {depth}."
            )

    def require_like(self, source: Any, name: str) -> None:
        self.require_classes(Origin.of(source).classes, f"`{name}` has")
        self.require_depth(source, name)

    def save(self, store: Any) -> None:
        facts = [self.classes, self.bit_depth, self.seen and self.seen.to_dict()]
        store["origin"] = np.frombuffer(json.dumps(facts).encode(), "uint8")

    def load(self, store: Any) -> None:
        if "origin" in list(store.keys()):  # Formats 1 and 2 have none.
            saved = json.loads(np.array(store["origin"]).tobytes())
            self.classes, self.bit_depth, seen = saved
            self.seen = seen and Seen.from_dict(seen)


def image_prints(x: Nested) -> np.ndarray:
    """None of other inputs, whose rows may well be equal."""
    return fingerprints(x) if getattr(x, "ndim", 0) == 4 else np.empty(0, "uint64")


def checked_classes(classes: Sequence, count: int) -> list:
    """In JSON's types."""
    if np.shape(classes) != (count,):
        raise ValueError(
            f"`classes` must name each of the model's {count} classes. "
            f"Received: {classes!r}"
        )
    return json.loads(json.dumps(np.asarray(classes).tolist(), default=str))


def are_indexes(classes: Sequence) -> bool:
    return _spelled(classes) == _spelled(range(len(classes)))


def stand_for(first: Sequence, second: Sequence) -> bool:
    """Whether one has the indexes of the other's words."""
    are_words = any(name[:1].isalpha() for name in _spelled([*first, *second]))
    is_indexed = are_indexes(first) or are_indexes(second)
    return are_words and is_indexed and len(first) == len(second)


def _spelled(classes: Sequence) -> list[str]:
    names = (str(name).strip().lower().removesuffix(".0") for name in classes)
    return [{"false": "0", "true": "1"}.get(name, name) for name in names]
