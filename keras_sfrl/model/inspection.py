"""Looks into a model without changing it: embeddings, scores and gradients."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sfrl import checks
from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import faithful_kernels
from keras_sfrl.method.alignment import PASSES, JacobianPass, top_k_gradient
from keras_sfrl.method.losses import view_weights
from keras_sfrl.method.networks import Labeled
from keras_sfrl.model.base import BaseModel
from keras_sfrl.streams import pixels, sources
from keras_sfrl.streams.labeled import read_labeled

_MOST_DRAWS, _ROWS_TO_DRAW = 4, 20_000


class Embedder(BaseModel):
    """Lends Keras's `predict`, with all its kinds of input, to an encoder."""

    def __init__(self, encoder: keras.Layer) -> None:
        super().__init__(autocast=False, name="embedder")
        self.encoder = encoder
        self.built = encoder.built  # Or Keras would first call it uncompiled.

    def call(self, inputs: Nested) -> Tensor:
        with faithful_kernels():
            return ops.cast(self.encoder(inputs, training=False), self.variable_dtype)


def embed_with(encoder: keras.Layer, x: Nested) -> np.ndarray:
    pixels.require_expected_images(encoder, x, "labeled")
    return Embedder(encoder).predict(x, verbose=0)


class Inspector:
    """Keeps what it compiles, for as long as the model's settings stay the same."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._compiled: dict[tuple, Any] = {}

    def embed(self, x: Any, batch_size: int | None, verbose: int | str) -> np.ndarray:
        def make() -> Embedder:
            embedder = Embedder(self._model.encoder)
            embedder.run_eagerly = self._model.run_eagerly
            embedder.jit_compile = self._model.jit_compile
            return embedder

        return self._cached(make, "embed").predict(x, batch_size, verbose)

    def alignment_scores(self, views: Nested, labeled: Any) -> np.ndarray:
        views = self._read_views(views)
        direction = self._direction(read_labeled(labeled, self._model.num_classes)[0])
        with self._unchanged():
            scores = self._function(self._scores, "scores")(views, direction)
            return ops.convert_to_numpy(scores)

    def example_weights(
        self, x: Nested, labeled: Any, batch_size: int, draws: int | None
    ) -> np.ndarray:
        checks.whole_number("batch_size", batch_size, least=2)
        checks.whole_number("draws", draws, least=1, or_else=[None])
        model, x = self._model, self._read(x, "x")
        rows, rng = sources.row_count(x), np.random.default_rng(model.progress.seed)
        if rows < 2 or model.weighting == "uniform":
            return np.ones(rows)
        draws = draws or min(_MOST_DRAWS, max(1, _ROWS_TO_DRAW // rows))
        labeled, _ = read_labeled(labeled, model.num_classes)
        if not isinstance(model.top_k, int):  # More than a step takes, to be steadier.
            most = max(8 * batch_size, 512)
            labeled = sources.take_rows(labeled, rng.permutation(len(labeled.y))[:most])
        direction, size = self._direction(labeled), min(batch_size, rows)

        def weights(examples: Nested, direction: list[Tensor]) -> Tensor:
            scores = self._scores(model.networks.two_views(examples), direction)
            return ops.mean(ops.reshape(view_weights(scores), (2, -1)), axis=0)

        weigh, (totals, counts) = (
            self._function(weights, "weights"),
            np.zeros((2, rows)),
        )
        with self._unchanged():
            for _ in range(draws):
                for batch in np.resize(rng.permutation(rows), (-(-rows // size), size)):
                    examples = sources.take_rows(x, batch)
                    totals[batch] += ops.convert_to_numpy(weigh(examples, direction))
                    counts[batch] += 1
        return totals / counts

    def _direction(self, labeled: Labeled) -> list[Tensor]:
        networks, k = self._model.networks, self._model.top_k_rows(len(labeled.y))

        def direction(labeled: Labeled) -> list[Tensor]:
            losses = labeled.losses(networks.logits(labeled.x))
            one = ops.ones((), losses.dtype)
            return top_k_gradient(networks, labeled, losses, k, one)

        with self._unchanged():
            return self._function(direction, "direction", k)(labeled)

    def _scores(self, views: Nested, direction: list[Tensor]) -> Tensor:
        model = self._model
        make_pass = PASSES[model.gradients]
        return make_pass(model.networks, views, model.temperature, direction).scores()

    def per_sample_gradients(self, views: Nested) -> list[np.ndarray]:
        model, views = self._model, self._read_views(views)

        def gradients(views: Nested) -> list[Tensor]:
            passed = JacobianPass(model.networks, views, model.temperature, [])
            return passed.per_sample_gradients()

        with self._unchanged():
            parts = self._function(gradients, "gradients")(views)
            return [ops.convert_to_numpy(part) for part in parts]

    def _read(self, inputs: Nested, name: str) -> Nested:
        inputs = sources.in_floatx(sources.as_arrays(inputs, name))
        sources.require_finite(inputs, name)
        self._model.prepare(inputs)
        return inputs

    def _read_views(self, views: Nested) -> Nested:
        views = self._read(views, "views")
        count = sources.row_count(views)
        if count == 0 or count % 2:
            raise ValueError(
                "`views` must hold 2n views, of which i and i + n are a pair. "
                f"Received: {count} views"
            )
        return views

    @contextlib.contextmanager
    def _unchanged(self) -> Iterator[None]:
        variables = self._model.non_trainable_variables
        before = backend.Snapshot(variables)
        try:
            with backend.random_state(None, ()):
                yield
        finally:
            before.restore_if(True, variables)

    def _function(self, function: Callable, *key: Any) -> Callable:
        model = self._model
        return self._cached(
            lambda: backend.make_function(model, function, model.variables), *key
        )

    def _cached(self, make: Callable[[], Any], *key: Any) -> Any:
        model = self._model
        key += (model.run_eagerly, model.jit_compile, *model.settings.values())
        key += tuple(map(id, model.trainable_weights))
        if key not in self._compiled:
            self._compiled[key] = make()
        return self._compiled[key]
