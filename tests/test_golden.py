"""One iteration of the algorithm, against values computed elsewhere in float64."""

import keras
import numpy as np
import pytest
from golden_cases import CASES, check_one_iteration, load
from helpers import BACKEND, MODES, assert_same, only_on

from keras_sfrl.method import losses

# Each back end's usual mode is tried most widely.
USUAL = {"tensorflow": "graph", "jax": "xla", "torch": "eager"}[BACKEND]


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(m, marks=pytest.mark.core if m == USUAL else pytest.mark.slow)
        for m in MODES
    ],
)
@pytest.mark.parametrize("gradients", ["jvp", "jacobian"])
@pytest.mark.parametrize("name", CASES)
def test_one_iteration_through_fit(name, gradients, mode):
    check_one_iteration(name, gradients, MODES[mode])


@only_on("torch")
@pytest.mark.parametrize("gradients", ["jvp", "jacobian"])
@pytest.mark.slow
def test_one_iteration_under_torch_compile(gradients):
    check_one_iteration("identical_views", gradients, {"jit_compile": True})


@pytest.mark.parametrize("name", CASES)
def test_each_views_loss_and_weight(name):
    given, expected = load(name)
    first, first_bias, second, second_bias = map(np.array, given["encoder_weights"])
    features = np.tanh(given["views"] @ first + first_bias) @ second + second_bias
    features, scores = (
        keras.ops.convert_to_tensor(a, "float32")
        for a in (features, expected["scores"])
    )

    loss = losses.ContrastiveLoss(losses.unit_vectors(features), given["temperature"])

    assert_same(
        list(
            map(keras.ops.convert_to_numpy, [loss.values, losses.view_weights(scores)])
        ),
        [expected["contrastive_losses"], expected["view_weights"]],
        1e-5,
    )
