"""Bad input is refused before training, in words that name the cause."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import (
    HELD_OUT,
    LABELED,
    QUICK,
    UNLABELED,
    assert_same,
    built,
    make_model,
    only_on,
    tf_data,
)
from keras import layers

import keras_sfrl as sfrl
from keras_sfrl.streams import labeled

X, Y = LABELED


def with_value(array, index, value):
    changed = array.astype(type(value))
    changed[index] = value
    return changed


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("top_k", bad) for bad in (0, -1, 0.0, 1.5, True, "half", None)),
        *(("temperature", bad) for bad in (0, float("nan"), "warm")),
        ("num_classes", 1),
        ("head_steps", 0),
        ("weighting", "none"),
        ("gradients", "vjp"),
        ("projector", "mlp"),
        ("augmenter", np.flip),
        ("seed", -1),
    ],
)
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be .* Received: {name}="):
        make_model(**{name: value})


BAD_FITS = {
    "needs labeled rows": lambda: {"labeled": None},
    r"must be `\(x, y\)`": lambda: {"labeled": Y},
    "`labeled` has no rows": lambda: {"labeled": (X[:0], Y[:0])},
    "`unlabeled` has no rows": lambda: {"unlabeled": X[:0]},
    "`unlabeled` must be arrays": lambda: {"unlabeled": "table.csv"},
    r"equally many rows.*\[39, 40\]": lambda: {"labeled": (X, Y[1:])},
    "from 0 to 1.*2 in row 7": lambda: {"labeled": (X, with_value(Y, 7, 2))},
    "from 0 to 1.*-1 in row 7": lambda: {"labeled": (X, with_value(Y, 7, -1))},
    "whole numbers.*0.5 in row 7": lambda: {"labeled": (X, with_value(Y, 7, 0.5))},
    "must be one-hot": lambda: {"labeled": (X, np.full((40, 2), 0.5))},
    r"of shape.*\(40, 3\)": lambda: {"labeled": (X, np.eye(3)[Y])},
    "arrays of numbers": lambda: {"labeled": (X, Y.astype(str))},
    "at least two classes": lambda: {"labeled": (X, Y * 0)},
    "none negative": lambda: {"labeled": (X, Y, -np.ones(40))},
    "`unlabeled` must be finite.*row 3, column 2": lambda: {
        "unlabeled": with_value(UNLABELED, (3, 2), np.nan)
    },
    r"`labeled\[0\]` must be finite.*inf": lambda: {
        "labeled": (with_value(X, 3, np.inf), Y)
    },
    "labels in `labeled`.*row 39": lambda: {
        "labeled": tf_data((X, with_value(Y, 39, 5)), 8)
    },
    "labels in `validation_data`": lambda: {"validation_data": (X, Y + 1)},
    "`validation_data` must be `": lambda: {"validation_data": tf_data(X, 8)},
    "`unlabeled` is endless": lambda: {"unlabeled": tf_data(X, 8).repeat()},
    "`labeled` is endless": lambda: {"labeled": tf_data(LABELED, 8).repeat()},
    "`validation_data` is endless": lambda: {
        "validation_data": tf_data(LABELED, 8).repeat()
    },
    "yielded no batch": lambda: {"unlabeled": tf_data(X, 8).take(0)},
    "leave `batch_size` out": lambda: {"unlabeled": tf_data(X, 8), "batch_size": 8},
    "leave `labeled_batch_size` out": lambda: {
        "labeled": tf_data(LABELED, 8),
        "labeled_batch_size": 8,
    },
    "cannot shuffle": lambda: {"unlabeled": tf_data(X, 8), "shuffle": True},
    "Drop its labels": lambda: {"unlabeled": tf_data(LABELED, 8)},
    r"inputs alone.*`.batch\(size\)`": lambda: {"unlabeled": tf_data(X, 8).unbatch()},
    r"`labeled`.*`.batch\(size\)`": lambda: {"labeled": tf_data(LABELED, 8).unbatch()},
    r"shape \(40, 5\), against shape \(40, 6\)": lambda: {"unlabeled": X[:, :5]},
    "`top_k` must be at most the 4 rows": lambda: {"labeled_batch_size": 4},
    "`class_weight` must map": lambda: {"class_weight": {2: 1.0}},
    "`pretrain_epochs` must be": lambda: {"pretrain_epochs": -1},
    "`batch_size` must be": lambda: {"batch_size": 0},
    "takes no `sample_weight`": lambda: {"sample_weight": np.ones(40)},
    "takes no `y`": lambda: {"y": Y},
    "takes no `epoch`": lambda: {"epoch": 3},
    "same columns in the same order": lambda: {
        "unlabeled": pd.DataFrame(X).iloc[:, ::-1],
        "labeled": (pd.DataFrame(X), Y),
    },
    "not both": lambda: {"validation_data": HELD_OUT, "validation_split": 0.2},
    "on both sides": lambda: {"validation_split": 1.0},
    "need `validation_data`": lambda: {"validation_steps": 2},
}


@pytest.mark.parametrize("message", BAD_FITS)
def test_bad_arguments_of_fit(message):
    model = built(make_model(top_k=5))
    before = model.get_weights()
    arguments = {"unlabeled": UNLABELED, "labeled": LABELED, **BAD_FITS[message]()}

    with pytest.raises(ValueError, match=message):
        model.fit(**arguments, verbose=0)

    assert_same(model.get_weights(), before)


def test_an_endless_labeled_stream_of_unknown_length_meets_the_limit(monkeypatch):
    monkeypatch.setattr(labeled, "MAX_STREAMED_ROWS", 100)

    with pytest.raises(ValueError, match="may hold 100 rows"):
        make_model().fit(UNLABELED, (LABELED for _ in range(10**9)))


def dict_encoder():
    inputs = keras.Input((6,))
    return keras.Model(inputs, {"vector": layers.Dense(4)(inputs)})


@pytest.mark.parametrize(
    ("make_encoder", "message"),
    [
        (
            lambda: keras.Sequential([layers.Dense(8), layers.Reshape((4, 2))]),
            "pooling",
        ),
        (dict_encoder, "just one of its outputs"),
        (lambda: layers.Dense(1), "Widen it"),
        (lambda: layers.Dense(8, trainable=False), "no trainable weight"),
    ],
)
def test_unsuitable_encoders(make_encoder, message):
    with pytest.raises(ValueError, match=message):
        make_model(make_encoder()).fit(UNLABELED, LABELED)


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda: {"loss": "mse"}, "takes no `loss`"),
        (lambda: {"run_eagerly": True, "jit_compile": True}, "run_eagerly"),
        (
            lambda: dict.fromkeys(
                ["optimizer", "head_optimizer"], keras.optimizers.SGD()
            ),
            "two objects",
        ),
        (lambda: {"optimizer": make_model().optimizer}, "pair"),
    ],
)
def test_bad_arguments_of_compile(make_arguments, message):
    with pytest.raises(ValueError, match=message):
        make_model(compile_with=make_arguments())


def test_freezing_needs_a_new_compile():
    model = make_model()
    model.fit(UNLABELED, LABELED, **QUICK)
    first = model.encoder.layers[0]
    first.trainable, before = False, first.get_weights()

    with pytest.raises(ValueError, match="frozen or unfrozen"):
        model.fit(UNLABELED, LABELED, **QUICK)

    model.compile()
    model.fit(UNLABELED, LABELED, **QUICK)
    assert_same(first.get_weights(), before)


def uncompilable():
    layer = layers.Identity(name="by_hand")
    layer.supports_jit = False
    return layer


def test_jit_compile_is_not_dropped_in_silence():
    with pytest.raises(ValueError, match="by_hand"):
        make_model(augmenter=uncompilable(), compile_with={"jit_compile": True})


@only_on("jax")
def test_jax_says_which_layer_keeps_it_from_compiling():
    with pytest.warns(UserWarning, match="by_hand.*not compiled"):
        make_model(augmenter=uncompilable())


@pytest.mark.parametrize("labels", [with_value(Y, 7, 2), Y * 0.9, np.eye(3)[Y]])
def test_a_bad_label_in_evaluation_is_an_error(labels):
    with pytest.raises(ValueError, match="labels"):
        make_model().evaluate(X, labels, verbose=0)


def test_scaling_in_the_augmenter_is_refused():
    model = make_model(augmenter=layers.Rescaling(1 / 255))

    with pytest.raises(ValueError, match="into the encoder"):
        model.fit(UNLABELED, LABELED)


@pytest.mark.parametrize("metric", [keras.metrics.AUC, keras.metrics.BinaryAccuracy])
def test_a_metric_for_one_probability_says_what_it_gets(metric):
    model = make_model(compile_with={"metrics": [metric()]})

    with pytest.raises(ValueError, match="one probability per class"):
        model.fit(UNLABELED, LABELED)


def test_a_frozen_head_is_refused():
    model = built(make_model())
    model.head.trainable = False

    with pytest.raises(ValueError, match="unfreeze it"):
        model.fit(UNLABELED, LABELED)


def test_automatic_k_needs_a_fit_and_some_rows():
    model = make_model(top_k="auto")
    with pytest.raises(ValueError, match="no k before `fit`"):
        model.alignment_scores(UNLABELED, LABELED)
    with pytest.raises(ValueError, match="Received: 4 labeled rows"):
        model.fit(UNLABELED, (X[:4], Y[:4]), verbose=0)
    with pytest.raises(ValueError, match="paper"):
        sfrl.FairContrastiveModel.paper(model.encoder, model.augmenter, 2, top_k="auto")
