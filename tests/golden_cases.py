"""The check of a golden case. The GPU benchmark runs it too, so it needs no pytest."""

import itertools
import json
from pathlib import Path

import keras
import numpy as np
from keras.optimizers import SGD

import keras_sfrl as sfrl

CASES = ["distinct_views", "identical_views", "no_view_helps"]


class GivenViews(keras.layers.Layer):
    """Returns the first half of the views, then the second."""

    def __init__(self, views):
        super().__init__()
        self.halves = itertools.cycle(np.split(views, 2))

    def call(self, inputs):
        return keras.ops.convert_to_tensor(next(self.halves))

    def compute_output_shape(self, input_shape):
        return input_shape


def load(name):
    case = json.loads((Path(__file__).parent / "golden" / f"{name}.json").read_text())
    return case["given"], case["expected"]


def assert_same(ours, expected, atol):
    for mine, theirs in zip(ours, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=atol, equal_nan=False)


def check_one_iteration(name, gradients, mode):
    given, expected = load(name)
    views = np.array(given["views"], "float32")
    labeled = np.array(given["x_labeled"]), np.array(given["y_labeled"])
    model = sfrl.FairContrastiveModel.paper(
        keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(5)]),
        GivenViews(views) if name == "distinct_views" else keras.layers.Identity(),
        num_classes=3,
        top_k=given["top_k"],
        temperature=given["temperature"],
        gradients=gradients,
    )
    model.compile(
        SGD(given["encoder_learning_rate"]), SGD(given["head_learning_rate"]), **mode
    )
    model.build(views.shape)
    model.encoder.set_weights([np.array(w) for w in given["encoder_weights"]])

    for head, scores in [(expected, "scores"), (given, "scores_before_head_step")]:
        model.head.set_weights([np.array(w) for w in head["head_weights"]])
        assert_same([model.alignment_scores(views, labeled)], [expected[scores]], 1e-4)

    logs = model.fit(
        views[: len(views) // 2], labeled, shuffle=False, pretrain_epochs=0, verbose=0
    ).history

    assert_same(model.head.get_weights(), expected["head_weights"], 1e-4)
    assert_same(model.encoder.get_weights(), expected["encoder_weights"], 1e-4)
    assert_same(logs["top_k_loss"], [expected["top_k_loss"]], 1e-4)
    assert_same(
        logs["contrastive_loss"], [np.mean(expected["contrastive_losses"])], 1e-4
    )
    assert_same(
        logs["kept_views"], [np.mean(np.greater(expected["view_weights"], 0))], 1e-6
    )
