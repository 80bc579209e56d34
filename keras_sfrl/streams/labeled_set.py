"""Finds out whether a labeled stream is random, and draws it again if so."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_sfrl.backends.keras_internals import is_tf_dataset, samples_anew
from keras_sfrl.fingerprints import row_prints
from keras_sfrl.method.networks import Labeled
from keras_sfrl.streams import sources
from keras_sfrl.streams.labeled import read_labeled


class LabeledSet:
    """
    Attributes:
        whole: all rows, as they were first read.
        streamed_size: the batch size of their stream, if they came in one.
        varies: whether that stream gives other rows on each pass.
        is_random: whether those are other views, rather than other examples.
        keeps_order: whether a row's place tells which example it is a view of.
    """

    def __init__(self, source: Any, num_classes: int) -> None:
        self._passes, self._num_classes = _passes_over(source), num_classes
        self._turn = threading.Lock()  # One epoch may prefetch as the next starts.
        self.whole, self.streamed_size = read_labeled(next(self._passes), num_classes)
        self.varies, self.is_random, self.keeps_order = False, False, True
        if self.streamed_size is None or isinstance(source, Iterator):
            return
        again = self.draw_whole()
        first, second = (row_prints(tree.flatten(r.x)) for r in (self.whole, again))
        new = np.count_nonzero(~np.isin(second, first))
        is_in_order = np.array_equal(self.whole.y, again.y)
        # A shuffled stream that drops its last batch leaves out other rows each time.
        is_even = len(first) % self.streamed_size == 0 and not is_in_order
        is_remainder = is_even and new < min(self.streamed_size, len(first) / 4)
        self.varies = bool(new)
        self.is_random = self.varies and not is_remainder and not samples_anew(source)
        self.keeps_order = is_in_order or not self.is_random

    def draw_whole(self) -> Labeled:
        with self._turn:
            return read_labeled(next(self._passes), self._num_classes)[0]


def _passes_over(source: Any) -> Iterator:
    """Under a global seed, each new iterator of tf.data would repeat its draws."""
    if not is_tf_dataset(source) or sources.Stream.is_endless(source):
        yield from itertools.repeat(source)
    numbered = source.enumerate().repeat().as_numpy_iterator()
    if (length := int(source.cardinality())) >= 0:
        while True:
            yield (batch for _, batch in itertools.islice(numbered, length))
    current = 0

    def pass_of(pair: tuple) -> int:
        nonlocal current
        current += pair[0] == 0
        return current

    for _, pairs in itertools.groupby(numbered, pass_of):
        yield (batch for _, batch in pairs)
    yield iter(())  # It is empty, which reading it reports.
