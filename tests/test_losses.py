import numpy as np
import pytest
import reference
from helpers import assert_same, values
from keras import ops

from keras_sfrl.method import losses


def tensor(array):
    return ops.convert_to_tensor(array, "float32")


@pytest.mark.parametrize(
    ("seed", "temperature"), [(0, 1.0), (1, 0.5), (2, 0.1), (3, 0.05)]
)
def test_written_out_derivatives_match_automatic_ones(seed, temperature):
    rng = np.random.default_rng(seed)
    z, tangents = rng.normal(size=(2, 6, 4)).astype("float32")
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    weights = rng.random(6)
    (jacobian,) = reference.gradients_one_by_one(
        lambda arrays: losses.ContrastiveLoss(arrays[0], temperature).values, [z]
    )

    loss = losses.ContrastiveLoss(tensor(z), temperature)

    assert_same(
        values([loss.along(tensor(tangents)), loss.gradient(tensor(weights))]),
        [np.tensordot(jacobian, tangents, 2), np.tensordot(weights, jacobian, 1)],
        1e-5 / temperature,
    )


@pytest.mark.parametrize("k", [1, 3, 7])
def test_top_k_loss_is_the_papers_hinge_form(k):
    each = np.array([0.1, 2.0, 0.5, 0.5, 0.5, 3.0, 0.0])
    threshold = np.sort(each)[-k]
    expected = threshold + (each - threshold).clip(0).sum() / k

    assert float(losses.top_k_loss(tensor(each), k)) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_weights_average_one_at_any_scale(scale):
    weights = losses.view_weights(tensor(np.array([3.0, -2.0, 1.0, 0.0]) * scale))

    assert_same(values([weights]), [[3, 0, 1, 0]], 1e-6)


def test_a_nan_score_is_not_taken_for_a_negative_one():
    assert np.isnan(values([losses.view_weights(tensor([1.0, np.nan]))])).all()


def test_a_zero_vector_has_a_zero_gradient():
    (jacobian,) = reference.gradients_one_by_one(
        lambda arrays: losses.unit_vectors(arrays[0])[0], [np.zeros((1, 3), "float32")]
    )

    assert not jacobian.any()
