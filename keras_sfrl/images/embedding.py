"""Runs a frozen backbone over images, once for each."""

import functools
import hashlib

import keras
import numpy as np
from keras import ops

from keras_sfrl.classifier.display import bar_verbosity
from keras_sfrl.classifier.model import batch_sizes, padded
from keras_sfrl.fingerprints import fingerprints
from keras_sfrl.images.cache import Cache
from keras_sfrl.images.photos import BATCH_SIZE, Photos
from keras_sfrl.model.inspection import Embedder

_READING_VERSION = 1  # Raise it when a file's pixels change, or the cache is stale.


class FrozenBackbone:
    """
    Args:
        encoder: takes square uint8 images in color, and gives a vector for each.
    """

    def __init__(self, encoder: keras.Model) -> None:
        self.encoder, self.side = encoder, encoder.input_shape[1]
        self._embedder = Embedder(encoder)
        # On a CPU too, TensorFlow runs it a third faster so.
        self._embedder.jit_compile = keras.backend.backend() != "torch"
        width = encoder.output_shape[1]
        self._record = np.dtype([("print", "<u8"), ("vector", "<f4", (width,))])

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        """Of one batch."""
        size = next(size for size in batch_sizes(pixels) if size >= len(pixels))
        return self._embedder.predict_on_batch(padded(pixels, size))[: len(pixels)]

    def embed(
        self, photos: Photos, bit_depth: int | None, cache: bool, verbose: int
    ) -> np.ndarray:
        """For each image, its `vector` and the `print` of its pixels."""
        known, store = photos.embedded, Cache(cache)
        way = self._identity(store) + str(bit_depth).encode()
        keys = [hashlib.sha256(way + digest).digest() for digest in photos.digests]
        if unknown := [key for key in keys if key not in known]:
            known |= store.get(unknown)
        new = {key: row for row, key in enumerate(keys) if key not in known}
        if new:
            waiting = photos[np.array([*new.values()])]
            waiting.require_whole()
            bar = _bar(len(new), len(keys), verbose)
            remaining = iter(new)
            for pixels in waiting.batches(self.side, bit_depth):
                records = self._records(pixels)
                batch = {next(remaining): record.tobytes() for record in records}
                store.put(batch)
                known |= batch
                bar.add(len(batch))
        return np.frombuffer(b"".join(known[key] for key in keys), self._record)

    def _records(self, pixels: np.ndarray) -> np.ndarray:
        records = np.empty(len(pixels), self._record)
        records["print"], records["vector"] = fingerprints(pixels), self.vectors(pixels)
        if not np.isfinite(records["vector"]).all():
            raise ValueError("The backbone gives vectors that are not finite.")
        return records

    def _identity(self, store: Cache) -> bytes:
        """Its weights and one answer, in which its scaling and all other code show.

        Last digits vary, so a kept answer that is nearly the same stands for it.
        """
        weights, answer = self._weights_and_answer
        kept = np.frombuffer(store.get([weights]).get(weights, b""), "<f4")
        tolerance = 1e-4 * np.abs(answer).max()
        if kept.shape != answer.shape or not np.abs(kept - answer).max() <= tolerance:
            store.put({weights: (kept := answer).tobytes()})
        return hashlib.sha256(weights + kept.tobytes()).digest()

    @functools.cached_property
    def _weights_and_answer(self) -> tuple[bytes, np.ndarray]:
        digest = hashlib.sha256(f"{_READING_VERSION} {self.side}".encode())
        for weight in self.encoder.weights:
            digest.update(ops.convert_to_numpy(weight).tobytes())
        noise = np.random.default_rng(0).integers(
            256, size=(1, self.side, self.side, 3)
        )
        answer = self.encoder(noise.astype("float32"), training=False)
        return digest.digest(), ops.convert_to_numpy(answer)[0].astype("<f4")


def _bar(count: int, total: int, verbose: int) -> keras.utils.Progbar:
    verbosity = bar_verbosity(verbose) if count > BATCH_SIZE else 0
    if verbosity:
        rest = f"; the other {total - count:,} are known" * (count < total)
        print(f"Embedding {count:,} images{rest}", flush=True)
    return keras.utils.Progbar(count, verbose=verbosity, unit_name="image")
