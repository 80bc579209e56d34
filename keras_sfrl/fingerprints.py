"""Tells what share of some examples a model was trained on, without keeping any."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import special

from keras_sfrl._types import Matrix

# So few that about one stranger in four passes for a training example.
_BITS_PER_EXAMPLE = 2.5
_FEWEST_BITS = 64
_FALSE_ALARM_RATE = 1e-4
_SMALLEST_SHARE = 0.02
_NUMBERS_AT_ONCE = 2**21
_ROWS_TO_SHUFFLE = 100_000


def fingerprints(examples: Matrix) -> np.ndarray:
    """64 bits for each example, which follow from its values as float32.

    Saved models depend on these exact numbers.
    """
    size = int(np.prod(examples.shape[1:]))
    factors = _mixed(np.arange(1, size + 1, dtype="uint64")) | np.uint64(1)
    sums, step = np.empty(len(examples), "uint64"), max(1, _NUMBERS_AT_ONCE // size)
    for start in range(0, len(examples), step):
        values = examples[start : start + step].astype("float32").reshape(-1, size)
        values += 0  # Minus zero becomes zero.
        sums[start : start + step] = values.view("uint32").astype("uint64") @ factors
    return _mixed(sums)


def row_prints(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """One fingerprint for each row of several arrays."""
    return fingerprints(
        np.stack(list(map(fingerprints, arrays)), axis=1).view("uint16")
    )


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's last step, after which each bit depends on all."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))


def _repeated(prints: np.ndarray) -> float:
    _, uses = np.unique(prints, return_counts=True)
    return float(uses[uses > 1].sum() / len(prints))


@dataclasses.dataclass(frozen=True)
class Seen:
    """A Bloom filter of training examples, too coarse to speak of any one of them.

    Attributes:
        bits: a power of two of them.
        look_alikes: the share of examples that equal another, as a stranger then would.
        count: the number of examples that this share was measured on.
    """

    bits: np.ndarray
    look_alikes: float = 0.0
    count: int = 1

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        """For rows of a table, where different people can have equal rows."""
        prints = fingerprints(rows)
        sample = rows[: min(_ROWS_TO_SHUFFLE, 2 * _NUMBERS_AT_ONCE // rows.shape[1])]
        shuffled = np.random.default_rng(0).permuted(sample, axis=0)
        alike, by_chance = _repeated(prints), _repeated(fingerprints(shuffled))
        # Then equal rows were removed, and how common they are cannot be known.
        is_thinned = by_chance > 2 * alike + _SMALLEST_SHARE
        empty = cls(
            np.zeros(_FEWEST_BITS, bool), 1.0 if is_thinned else alike, len(rows)
        )
        return empty.plus(prints)

    @classmethod
    def nothing(cls) -> Self:
        return cls(np.zeros(_FEWEST_BITS, bool))

    def plus(self, prints: np.ndarray) -> Self:
        wanted = _BITS_PER_EXAMPLE * len(np.unique(prints))
        bits = self.bits.copy()
        while len(bits) < wanted:  # A repeated filter still holds all that it held.
            bits = np.tile(bits, 2)
        bits[prints % np.uint64(len(bits))] = True
        return dataclasses.replace(self, bits=bits)

    def share_among(self, prints: np.ndarray) -> float:
        """About what share of these were seen, or 0 if chance explains the matches."""
        filled, alike = self.bits.mean(), self.look_alikes
        chance = alike + (1 - alike) * filled
        doubt = (1 - filled) * np.sqrt(2 * alike * (1 - alike) / self.count)
        # Repeats of one example are one piece of evidence.
        distinct = self.holds(np.unique(prints))
        luck = special.bdtrc(distinct.sum() - 1, len(distinct), min(1, chance + doubt))
        if not luck < _FALSE_ALARM_RATE or distinct.mean() < chance + 3 * doubt:
            return 0.0
        share = float((self.holds(prints).mean() - chance) / (1 - chance))
        return share if share >= _SMALLEST_SHARE else 0.0

    def holds(self, prints: np.ndarray) -> np.ndarray:
        return self.bits[prints % np.uint64(len(self.bits))]

    def to_dict(self) -> dict[str, Any]:
        bits = base64.b64encode(np.packbits(self.bits).tobytes()).decode()
        return {"bits": bits, "look_alikes": self.look_alikes, "count": self.count}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        packed = np.frombuffer(base64.b64decode(saved["bits"]), "uint8")
        return cls(
            np.unpackbits(packed).view(bool), saved["look_alikes"], saved["count"]
        )
