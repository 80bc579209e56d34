"""How far training has come: the state that is in no weight, yet must be saved."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sfrl.method.networks import random_states

# Each use of the model's seed draws from a stream of its own.
INITIAL_WEIGHTS, LAYER_SEEDS, PRETRAINING, UNLABELED_ORDER, LABELED_ORDER = range(5)


@dataclasses.dataclass
class Progress:
    """
    Attributes:
        seed: the model's seed or, if it was given none, the one that it drew.
        pretrained: whether pre-training is over.
        epochs: the epochs begun, over all calls of `fit`. It picks the rows' order.
        share: k as a share of the labeled batch; 0 until that is known.
        fit_ended_at: the encoder's updates when a `fit` last came to its end.
    """

    seed: int
    pretrained: bool = False
    epochs: int = 0
    share: float = 0.0
    fit_ended_at: int = 0

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def reseed(self, model: keras.Model) -> None:
        """Derives the draws of every random layer from the model's seed."""
        rng = self.rng(LAYER_SEEDS)
        for state in random_states(model):
            state.assign(np.array([rng.integers(2**30), 0], state.dtype))

    def save(self, model: keras.Model, store: Any) -> None:
        for name, value in dataclasses.asdict(self).items():
            store[name] = np.array(value)
        states = [ops.convert_to_numpy(state) for state in random_states(model)]
        store["random_states"] = np.array(states, "int64")

    def load(self, model: keras.Model, store: Any) -> None:
        for field in dataclasses.fields(self):
            is_saved = field.name in store.keys()  # noqa: SIM118
            saved = store[field.name] if is_saved else field.default  # Before format 5.
            setattr(self, field.name, np.array(saved).item())
        # Weights may come from a model with other random layers, as Keras allows.
        saved = np.array(store["random_states"])
        for state, value in zip(random_states(model), saved, strict=False):
            state.assign(value.astype(state.dtype))
