"""The models that `benchmarks.results` trains on Tinted and Turned."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_sfrl as sfrl
from benchmarks import picking
from benchmarks.table_tasks import PAPER
from keras_sfrl.classifier.picking import doubts, pick
from keras_sfrl.comparison import names
from keras_sfrl.fingerprints import fingerprints
from keras_sfrl.streams.unusual import copies_in_a_pass
from recipes import fashion, reuse
from recipes.fashion import EPOCHS, LABELED, Images

UNREPEATED, WRONG = "labeled only, no repeats", 0.03
SETTINGS: dict[str, dict[str, Any]] = {
    names.OURS: {},
    names.SIMCLR: {"weighting": "uniform"},
    # As `paper`, but with labeled batches, which the paper allows for a large set.
    PAPER: {
        "supervision": 0.0,
        "projector": None,
        "augment_labeled": False,
        "repeat_unusual": False,
        "average_weights": False,
    },
}


class GentleViews(sfrl.augmenters.ImageAugmenter):
    def call(self, images: Any, training: bool = False) -> Any:
        return self.gently(images) if training else images


def supervised(
    images: Images,
    seed: int,
    epochs: int,
    labeled: int = LABELED,
    repeats: bool = True,
) -> keras.Model:
    """Plain Keras, with our encoder, views, repeats, optimizer, batches and steps."""
    keras.utils.set_random_seed(seed)
    x, y, size = images.x[:labeled], images.y[:labeled], fashion.BATCH_SIZE
    rng = np.random.default_rng(seed)
    rows = np.arange(labeled).repeat(copies_in_a_pass(x, y) if repeats else 1)

    def batches() -> Iterator[tuple]:
        while True:
            batch = rng.choice(rows, size, replace=False)
            yield x[batch], y[batch]

    views = GentleViews.from_config(fashion.make_augmenter().get_config())
    head = keras.layers.Dense(int(images.y.max()) + 1)
    model = keras.Sequential([views, sfrl.encoders.conv_net(seed=seed), head])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(use_ema=True), loss)
    steps = (epochs + 2) * fashion.STEPS  # Two more, for our pre-training.
    model.fit(batches(), steps_per_epoch=steps, shuffle=False, verbose=0)
    return keras.Sequential([model, keras.layers.Softmax()])


def _records(
    models: dict[str, keras.Model], test: Images, **facts: Any
) -> list[dict[str, Any]]:
    return [
        {"model": name, **facts, **fashion.audit(model, test).by_group.accuracy}
        for name, model in models.items()
    ]


def run(task: str, folder: Path | None, seed: int) -> list[dict[str, Any]]:
    images, test = fashion.load_task(task, seed, folder)
    models = {
        name: fashion.train(images, seed, EPOCHS, **settings)
        for name, settings in SETTINGS.items()
    }
    peer = functools.partial(supervised, images, seed, EPOCHS)
    models |= {
        names.LABELED_ONLY: peer(),
        UNREPEATED: peer(repeats=False),
        names.ALL_LABELS: peer(labeled=len(images.y)),
    }
    reused = {
        f"{name}: new label": reuse.reuse(models[name].encoder, images, seed)
        for name in ((names.OURS, names.SIMCLR) if task == "tinted" else ())
    }
    records = _records(models, test, seed=seed)
    return records + _records(reused, reuse.relabeled(test), seed=seed)


def _half_picked(images: Images, seed: int, train: Callable) -> Images:
    """Reordered: random labels, then picks. A model that only picks trains briefly."""
    places, count = np.arange(len(images.y)), LABELED // 2 // picking.ROUNDS
    for labeled in range(LABELED // 2, LABELED, count):
        model = train(images, seed, EPOCHS // 3, labeled=labeled)
        doubt = doubts(model.predict(images.x, 500, verbose=0), None, None)
        is_first = places < labeled
        is_first[pick(doubt, fingerprints(images.x), is_first, count)] = True
        order = np.argsort(~is_first, kind="stable")
        images = Images(*(part.take(order, axis=0) for part in images))
    return images


def picked(task: str, folder: Path | None, seed: int) -> list[dict[str, Any]]:
    images, test = fashion.load_task(task, seed, folder)
    ours, peers = (_half_picked(images, seed, t) for t in (fashion.train, supervised))
    models = {
        name: fashion.train(ours, seed, EPOCHS, **SETTINGS[name])
        for name in (names.OURS, names.SIMCLR)
    }
    models[names.LABELED_ONLY] = supervised(peers, seed, EPOCHS)
    twice = {names.LABELED_ONLY: supervised(images, seed, EPOCHS, 2 * LABELED)}
    records = _records(models, test, seed=seed, way=picking.PICKED)
    return records + _records(twice, test, seed=seed, way=picking.TWICE)


def wrong_labels(task: str, folder: Path | None, seed: int) -> list[dict[str, Any]]:
    """Wrong labels look unusual too, so repeats could do harm."""
    images, test = fashion.load_task(task, seed, folder)
    wrong = images.y[: round(WRONG * LABELED)]  # The images are in a random order.
    classes = images.y.max() + 1
    wrong[:] = (
        wrong + np.random.default_rng(seed).integers(1, classes, len(wrong))
    ) % classes
    models = {
        names.OURS: fashion.train(images, seed, EPOCHS),
        "`repeat_unusual=False`": fashion.train(
            images, seed, EPOCHS, repeat_unusual=False
        ),
    }
    return _records(models, test, seed=seed)


def noisy_pool(task: str, folder: Path | None, seed: int) -> list[dict[str, Any]]:
    """Every other unlabeled image is noise, and only the views train the encoder."""
    images, test = fashion.load_task(task, seed, folder)
    spoiled = images.x[LABELED::2]
    spoiled[:] = np.random.default_rng(seed).integers(256, size=spoiled.shape)
    models = {
        name: fashion.train(images, seed, EPOCHS, supervision=0.0, **SETTINGS[name])
        for name in (names.OURS, names.SIMCLR)
    }
    return _records(models, test, seed=seed, way="half noise, `supervision=0`")
