"""A small plain step of size α changes the top-k loss by -(α/2n) Σ v_i u_i."""

import keras
import numpy as np
import pytest
from helpers import QUICK, built, make_model
from keras.optimizers import SGD

K, STEP_SIZE = 6, 1e-4


def cross_entropies(weights, x, y):
    """In float64, so that rounding does not drown so small a change."""
    first, first_bias, second, second_bias, head, head_bias = (
        w.astype(float) for w in weights
    )
    logits = (np.tanh(x @ first + first_bias) @ second + second_bias) @ head + head_bias
    return np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(y)), y]


@pytest.mark.core
def test_a_small_step_lowers_the_top_k_loss_by_the_first_order_amount():
    encoder = keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(5)])
    optimizers = {"optimizer": SGD(STEP_SIZE), "head_optimizer": SGD(0.0)}
    model = built(
        make_model(
            encoder,
            keras.layers.Identity(),
            optimizers,
            top_k=K,
            num_classes=3,
            supervision=0,
        )
    )
    away_from_ties = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        model.set_weights([rng.normal(0, 0.5, w.shape) for w in model.weights])
        rows, x, y = (
            rng.normal(size=(8, 6)),
            rng.normal(size=(20, 6)),
            np.arange(20) % 3,
        )
        before = cross_entropies(model.get_weights(), x, y)
        scores = model.alignment_scores(np.tile(rows, (2, 1)), (x, y))
        weights = scores.clip(0) / (scores.clip(0).mean() or 1)

        model.fit(rows, (x, y), **QUICK)

        after = cross_entropies(model.get_weights(), x, y)
        change = np.sort(after)[-K:].mean() - np.sort(before)[-K:].mean()
        if set(before.argsort()[-K:]) == set(after.argsort()[-K:]):
            away_from_ties += 1
            first_order = -STEP_SIZE * np.mean(weights * scores)
            assert change == pytest.approx(first_order, rel=0.02, abs=1e-7), seed
            assert change <= 0, seed
    assert away_from_ties >= 35
