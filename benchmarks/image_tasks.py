"""The models that `benchmarks.results` trains on Tinted and Turned."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.utils.class_weight import compute_class_weight

import keras_sfrl as sfrl
from benchmarks.table_tasks import NO_SUPERVISION, PAPER
from keras_sfrl.comparison import names
from keras_sfrl.method.losses import cross_entropies, top_k_loss
from recipes import fashion, reuse

UNAUGMENTED = "labeled only, not augmented"
SETTINGS: dict[str, dict[str, Any]] = {
    names.OURS: {},
    names.SIMCLR: {"weighting": "uniform"},
    # As `paper`, but with labeled batches, which the paper allows for a large set.
    PAPER: {"supervision": 0.0, "projector": None},
    NO_SUPERVISION: {"supervision": 0.0},
}
BATCH_SIZE = 128
STEPS = (fashion.EPOCHS + 2) * fashion.STEPS  # Two more, for our pre-training.


class HalfAugmented(keras.layers.Layer):
    """For the labeled rows alone, this did better than augmenting all of them."""

    def __init__(self) -> None:
        super().__init__()
        self.augmenter = fashion.make_augmenter()

    def build(self, shape: tuple) -> None:
        self.augmenter.build(shape)

    def call(self, images: Any, training: bool = False) -> Any:
        if not training:
            return images
        views = self.augmenter(images[: BATCH_SIZE // 2], training=True)
        return ops.concatenate([views, ops.cast(images[BATCH_SIZE // 2 :], "float32")])


def supervised(
    x: np.ndarray,
    y: np.ndarray,
    seed: int,
    share: float = 1.0,
    balanced: bool = False,
    augmented: bool = True,
) -> keras.Model:
    """Plain Keras, with our encoder, augmentation, optimizer, batch size and steps."""
    keras.utils.set_random_seed(seed)
    rng, classes = np.random.default_rng(seed), np.unique(y)
    weights = compute_class_weight(
        "balanced" if balanced else None, classes=classes, y=y
    )

    def loss(labels: Any, logits: Any) -> Any:
        labels = ops.cast(ops.reshape(labels, [-1]), "int32")
        losses = ops.take(np.float32(weights), labels) * cross_entropies(logits, labels)
        return top_k_loss(losses, round(share * BATCH_SIZE))

    def batches() -> Iterator[tuple]:
        while True:
            rows = rng.choice(len(y), BATCH_SIZE, replace=False)
            yield x[rows], y[rows]

    encoder, head = sfrl.encoders.conv_net(seed=seed), keras.layers.Dense(len(classes))
    model = keras.Sequential([*[HalfAugmented()] * augmented, encoder, head])
    model.compile("adam", loss)
    model.fit(batches(), steps_per_epoch=STEPS, shuffle=False, verbose=0)
    return keras.Sequential([model, keras.layers.Softmax()])


def run(task: str, folder: Path | None, seed: int) -> list[dict[str, Any]]:
    images, test = fashion.load_task(task, seed, folder)
    models = {
        name: fashion.train(images, seed, fashion.EPOCHS, **settings)
        for name, settings in SETTINGS.items()
    }
    labeled = images.x[: fashion.LABELED], images.y[: fashion.LABELED], seed
    share = models[names.OURS].top_k_share
    models |= {
        names.LABELED_ONLY: supervised(*labeled),
        names.LABELED_TOP_K: supervised(*labeled, share=share),
        names.LABELED_BALANCED: supervised(*labeled, balanced=True),
        UNAUGMENTED: supervised(*labeled, augmented=False),
        names.ALL_LABELS: supervised(images.x, images.y, seed),
    }
    audits = {name: fashion.audit(model, test) for name, model in models.items()}
    for name in (names.OURS, names.SIMCLR) if task == "tinted" else ():
        model = reuse.reuse(models[name].encoder, images, seed)
        audits[f"{name}: new label"] = fashion.audit(model, reuse.relabeled(test))
    return [
        {"seed": seed, "model": name, **audit.by_group.accuracy}
        for name, audit in audits.items()
    ]
