"""Looks into a model without changing it: embeddings, scores and gradients."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.method.alignment import PASSES, JacobianPass, top_k_gradient
from keras_sfrl.method.networks import Labeled, Networks
from keras_sfrl.model import sources
from keras_sfrl.model.keras_internals import KeepsWeights
from keras_sfrl.model.labeled import read_labeled

if TYPE_CHECKING:
    from keras_sfrl.model.fair_model import FairContrastiveModel


class _Embedder(KeepsWeights):
    """Lends Keras's `predict`, with all its kinds of input, to the encoder."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(autocast=False, name="embedder")
        self.encoder, self._features = networks.encoder, networks.features

    def call(self, inputs: Nested) -> Tensor:
        return self._features(inputs)


class Inspector:
    """Keeps what it compiles, for as long as the model's settings stay the same."""

    def __init__(self, model: "FairContrastiveModel") -> None:
        self._model = model
        self._compiled: dict[tuple, Any] = {}

    def embed(self, x: Any, batch_size: int | None, verbose: int | str) -> np.ndarray:
        def make() -> _Embedder:
            embedder = _Embedder(self._model.networks)
            embedder.run_eagerly = self._model.run_eagerly
            embedder.jit_compile = self._model.jit_compile
            return embedder

        return self._cached(make, "embed").predict(x, batch_size, verbose)

    def alignment_scores(self, views: Nested, labeled: Any) -> np.ndarray:
        model = self._model
        networks, views = model.networks, self._read_views(views)
        labeled, _ = read_labeled(labeled, model.num_classes)
        k = model.top_k_rows(len(labeled.y))

        def scores(views: Nested, labeled: Labeled) -> Tensor:
            losses = labeled.losses(networks.logits(labeled.x))
            one = ops.ones((), losses.dtype)
            direction = top_k_gradient(networks, labeled, losses, k, one)
            passed = PASSES[model.gradients](
                networks, views, model.temperature, direction
            )
            return passed.scores()

        return self._run(scores, ("scores", k), views, labeled)

    def per_sample_gradients(self, views: Nested) -> list[np.ndarray]:
        model = self._model

        def gradients(views: Nested) -> list[Tensor]:
            passed = JacobianPass(model.networks, views, model.temperature, [])
            return passed.per_sample_gradients()

        return self._run(gradients, ("gradients",), self._read_views(views))

    def _read_views(self, views: Nested) -> Nested:
        views = sources.in_floatx(sources.as_arrays(views, "views"))
        sources.require_finite(views, "views")
        count = sources.row_count(views)
        if count == 0 or count % 2:
            raise ValueError(
                "`views` must hold 2n views, of which i and i + n are a pair. "
                f"Received: {count} views"
            )
        self._model.prepare(views)
        return views

    def _run(self, function: Callable, key: tuple, *arguments: Nested) -> Any:
        model, variables = self._model, self._model.variables
        compiled = self._cached(
            lambda: backend.make_function(model, function, variables), *key
        )
        before = backend.Snapshot(model.non_trainable_variables)
        try:
            with backend.framework_random_state(None):
                return tree.map_structure(ops.convert_to_numpy, compiled(*arguments))
        finally:
            before.restore_if(True, model.non_trainable_variables)

    def _cached(self, make: Callable[[], Any], *key: Any) -> Any:
        model = self._model
        key += (
            model.run_eagerly,
            model.jit_compile,
            model.gradients,
            model.temperature,
        )
        key += tuple(map(id, model.trainable_weights))
        if key not in self._compiled:
            self._compiled[key] = make()
        return self._compiled[key]
