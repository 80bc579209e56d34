"""Small data and models for the tests."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_sfrl as sfrl

ROOT = Path(__file__).parent.parent
BACKEND = keras.backend.backend()
QUICK = {"pretrain_epochs": 0, "verbose": 0}

# Every way to run a step. `torch.compile` takes minutes, and has one test of its own.
MODES = {
    "tensorflow": {
        "eager": {"run_eagerly": True},
        "graph": {"jit_compile": False},
        "xla": {"jit_compile": True},
    },
    "jax": {"eager": {"run_eagerly": True}, "xla": {"jit_compile": True}},
    "torch": {"eager": {}},
}[BACKEND]


def grouped(steps):
    """`steps_per_execution`, which Keras 3.15 limits to 1 on PyTorch."""
    return 1 if BACKEND == "torch" and keras.__version__.startswith("3.15") else steps


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"only on {backends}")


def run_python(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def blobs(rows, seed=0, classes=2, spread=1.0):
    """Six features, of which the first `classes` tell the class."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    x = spread * rng.normal(size=(rows, 6)) + 2.5 * np.eye(6)[y]
    return x.astype("float32"), y


UNLABELED, LABELED, HELD_OUT = blobs(64, 1)[0], blobs(40, 2), blobs(50, 3)


def make_model(encoder=None, augmenter=None, compile_with=None, **settings):
    """A small compiled model. Two calls give the same one."""
    settings = {
        "num_classes": 2,
        "top_k": 0.5,
        "projector": None,
        "seed": 0,
        **settings,
    }
    model = sfrl.FairContrastiveModel(
        sfrl.encoders.mlp((16, 8), seed=0) if encoder is None else encoder,
        sfrl.augmenters.TableAugmenter() if augmenter is None else augmenter,
        **settings,
    )
    model.compile(**(compile_with or {}))
    return model


def tf_data(arrays, size):
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size)


def as_dict(x):
    return {"left": x[:, :2], "right": x[:, 2:]}


def dict_model(**compile_with):
    inputs = {"left": keras.Input((2,)), "right": keras.Input((4,))}
    dense = keras.layers.Dense(
        8, "tanh", kernel_initializer=keras.initializers.HeNormal(0)
    )
    encoder = keras.Model(
        inputs, dense(keras.layers.concatenate(list(inputs.values())))
    )
    return make_model(encoder, compile_with=compile_with)


def built(model):
    model.build((None, 6))
    return model


def values(variables):
    return [keras.ops.convert_to_numpy(variable).copy() for variable in variables]


def assert_same(first, second, atol=0.0):
    assert len(first) == len(second) > 0
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=atol, equal_nan=False)


def differ(first, second):
    return any(not np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def assert_finite(history):
    assert np.isfinite(list(history.history.values())).all()
