"""One process of a JAX run on this machine's loopback: JOB FOLDER PORT INDEX COUNT."""

import os
import signal
import sys
from pathlib import Path

import jax

job, folder, port, index, count = (
    sys.argv[1],
    Path(sys.argv[2]),
    *map(int, sys.argv[3:]),
)
if count > 1:
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, count, index, coordinator_bind_address=address)

import keras  # noqa: E402
import numpy as np  # noqa: E402
from helpers import HELD_OUT, LABELED, QUICK, UNLABELED, built, make_model  # noqa: E402

import keras_sfrl as sfrl  # noqa: E402


def distribute(**options):
    if count > 1:
        distribution = keras.distribution.DataParallel(**options)
        keras.distribution.set_distribution(distribution)


def new_model():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = layers.Dense(16, use_bias=False), layers.BatchNormalization(), layers.ReLU()
    model = make_model(keras.Sequential([*stack, layers.Dropout(0.1), layers.Dense(8)]))
    model.compile(*(keras.optimizers.SGD(0.05, momentum=0.9) for _ in range(2)))
    return model


def keep(name, *arrays):
    np.savez(folder / f"{name}-{index}.npz", *arrays)


class Dies(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs):
        if (index, self.epoch, batch) == (1, 2, 1):
            os.kill(os.getpid(), signal.SIGKILL)


def train(*callbacks):
    distribute()
    model = new_model()
    history = model.fit(
        UNLABELED,
        LABELED,
        batch_size=16,
        epochs=4,
        pretrain_epochs=1,
        validation_data=HELD_OUT,
        callbacks=[
            *callbacks,
            keras.callbacks.CSVLogger(folder / "logs.csv", append=True),
            sfrl.callbacks.Checkpoint(folder / "backup" / "run.weights.h5"),
        ],
        verbose=0,
    )
    predictions = model.predict(HELD_OUT[0][:49], verbose=0)
    keep("run", history.history["val_loss"][-1], predictions, *model.get_weights())
    print(history.epoch)
    if index == 0:
        model.save(folder / "model.keras")


def own_shards():
    """Process 1 has more rows, and a short last batch."""
    distribute(auto_shard_dataset=False)
    rows = UNLABELED[:24] if count > 1 else UNLABELED[:48]
    if index:
        rows = UNLABELED[24:]
    if count == 1:
        rows = rows.reshape(2, 2, 12, 6).swapaxes(0, 1).reshape(48, 6)
    model = new_model()
    model.fit(rows, LABELED, batch_size=24 // count, shuffle=False, **QUICK)
    keep("shards", *model.get_weights())


def folder_of_images():
    distribute()
    data = sfrl.datasets.from_folder(
        folder / "images", image_size=8, batch_size=8, labeled=8, audit=0
    )
    keep("images", np.concatenate(list(data.unlabeled.as_numpy_iterator())))
    keras.utils.set_random_seed(0)
    model = make_model(sfrl.encoders.conv_net((4,)), keras.layers.Identity())
    model.compile("sgd", "sgd")
    model.fit(data.unlabeled, data.labeled, **QUICK)
    keep("folder", *model.get_weights())


def mistakes():
    unlike = built(make_model(sfrl.encoders.mlp((4, 4), seed=index)))
    distribute()
    backup = keras.callbacks.BackupAndRestore(folder)
    (folder / "0.weights.h5").touch()
    private = sfrl.callbacks.Checkpoint(folder / f"{index}.weights.h5")
    for model, labeled, options in [
        (new_model(), tuple(part[20 * index :][:20] for part in LABELED), {}),
        (new_model(), LABELED, {"batch_size": 16 * (index + 1)}),
        (new_model(), LABELED, {"callbacks": [backup]}),
        (new_model(), LABELED, {"callbacks": [private]}),
        (unlike, LABELED, {}),
    ]:
        try:
            model.fit(UNLABELED, labeled, **QUICK | options)
        except ValueError as error:
            print(error)


if job == "die":
    train(Dies())
else:
    for name in job.split(","):
        globals()[name]()
