"""The cost of a fair step against a plain SimCLR step, both through `model.fit`.

    KERAS_BACKEND=jax python benchmarks/step.py [time|memory]

Run nothing else meanwhile. docs/performance.md explains the method.
"""

import argparse
import dataclasses
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

import keras_sfrl as sfrl
from keras_sfrl.backends import backend

TEMPERATURE, MEMORY_ROWS = 0.5, 2048
TOP_K = 0.9  # What "auto" gives on a hard task. No k costs more.
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
# SimCLR runs in each of these ways, and its best counts.
SIMCLR_MODES = {
    "tensorflow": ["no XLA", "XLA"],
    "jax": ["XLA", "our XLA options"],
    "torch": ["no XLA"],
}[keras.backend.backend()]


@dataclasses.dataclass(frozen=True)
class Workload:
    """Each step has `rows` unlabeled rows and as many labeled ones."""

    encoder: Callable[[], keras.Layer]
    augmenter: Callable[[], keras.Layer]
    shape: tuple[int, ...]
    rows: int
    steps: int
    dtype: str = "float32"

    def examples(self, count: int) -> np.ndarray:
        rng, shape = np.random.default_rng(count), (count, *self.shape)
        if self.dtype == "uint8":
            return rng.integers(256, size=shape, dtype="uint8")
        return rng.random(shape, "float32")


def _images(encoder: Callable, side: int, rows: int, steps: int) -> Workload:
    augmenter = sfrl.augmenters.ImageAugmenter
    return Workload(encoder, augmenter, (side, side, 3), rows, steps, "uint8")


WORKLOADS = {
    "mlp": Workload(
        sfrl.encoders.mlp, sfrl.augmenters.TableAugmenter, (104,), 256, 200
    ),
    "conv": _images(sfrl.encoders.conv_net, 28, rows=64, steps=50),
    "resnet18": _images(lambda: sfrl.encoders.resnet18(small_stem=False), 96, 32, 3),
    "resnet50": _images(lambda: sfrl.encoders.resnet50(small_stem=False), 64, 32, 2),
}
SMALL = ("mlp", "conv")


class SimCLR(keras.Model):
    """Keras's own training step on the usual loss: no head, no labels, no checks."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.encoder, self.augmenter = workload.encoder(), workload.augmenter()
        self.projector = sfrl.encoders.mlp((256, 128))

    def call(self, x, training=False):
        views = [self.augmenter(x, training=training) for _ in range(2)]
        return self.projector(self.encoder(ops.concatenate(views), training=training))

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        y_pred = ops.cast(y_pred, "float32")
        z = y_pred * ops.rsqrt(ops.sum(y_pred * y_pred, 1, keepdims=True) + 1e-12)
        count = x.shape[0]
        logits = (z / TEMPERATURE) @ ops.transpose(z) - 1e9 * ops.eye(
            2 * count, dtype="float32"
        )
        positives = ops.sum(z[:count] * z[count:], axis=1) / TEMPERATURE
        return ops.mean(ops.logsumexp(logits, axis=1)) - ops.mean(positives)


class Stopwatch(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.start = time.perf_counter()

    def on_epoch_end(self, epoch, logs=None):
        self.seconds = time.perf_counter() - self.start


def timer(fit: Callable, steps: int) -> Callable[[], float]:
    """A function that trains one epoch, and returns its milliseconds per step."""

    def run() -> float:
        stopwatch = Stopwatch()
        fit(verbose=0, callbacks=[stopwatch])
        return 1000 * stopwatch.seconds / steps

    return run


def simclr(workload: Workload, mode: str) -> Callable[[], float]:
    model = SimCLR(workload)
    model.compile("adam", jit_compile=mode != "no XLA")
    if mode == "our XLA options":
        model.train_function = backend.make_train_function(model, None)
    x = workload.examples(workload.steps * workload.rows)
    batches = x.reshape(workload.steps, workload.rows, *workload.shape)

    def fit(**options) -> None:
        # Ready batches of a fixed shape: the fastest input that Keras can be given.
        if ON_TENSORFLOW:
            import tensorflow as tf

            source = tf.data.Dataset.from_tensor_slices(batches).prefetch(2)
        else:
            source = ((batch,) for batch in batches)
        model.fit(source, shuffle=False, steps_per_epoch=workload.steps, **options)

    return timer(fit, workload.steps)


def fair(workload: Workload, gradients: str) -> Callable[[], float]:
    model = sfrl.FairContrastiveModel(
        workload.encoder(),
        workload.augmenter(),
        num_classes=2,
        top_k=TOP_K,
        temperature=TEMPERATURE,
        gradients=gradients,
    )
    model.compile()
    x = workload.examples(workload.steps * workload.rows)
    labeled = workload.examples(4 * workload.rows), np.arange(4 * workload.rows) % 2

    def fit(**options) -> None:
        model.fit(x, labeled, pretrain_epochs=0, batch_size=workload.rows, **options)

    return timer(fit, workload.steps)


def report_time(name: str, workload: Workload, rounds: int) -> None:
    """The contenders take turns, so that a drifting machine slows all alike."""
    runs = [fair(workload, "jvp"), *(simclr(workload, mode) for mode in SIMCLR_MODES)]
    times = [[run() for run in runs] for _ in range(rounds + 1)][1:]
    ours, *plain = map(statistics.median, zip(*times, strict=True))
    print(f"{name}: SimCLR {min(plain):.1f} ms, fair {ours:.1f} ms", end=" ")
    print(f"({ours / min(plain):.2f}x)", flush=True)


def peak_mebibytes() -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def measure_memory(workload: Workload, contender: str) -> None:
    large = dataclasses.replace(workload, rows=MEMORY_ROWS, steps=3)
    run = fair(large, "jvp") if contender == "fair" else simclr(large, contender)
    before = peak_mebibytes()
    run()
    print(peak_mebibytes(), peak_mebibytes() - before)


def report_memory(name: str) -> None:
    """A peak cannot be reset, so each contender gets a process of its own."""

    def measure(contender: str) -> list[float]:
        command = [sys.executable, __file__, "--workload", name, "--child", contender]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return [float(number) for number in done.stdout.split()[-2:]]

    plain = min(map(measure, SIMCLR_MODES))
    ours = measure("fair")
    for what, theirs, mine in zip(("process", "training"), plain, ours, strict=True):
        print(f"{name}, peak memory of {what} at {MEMORY_ROWS} rows:", end=" ")
        print(f"SimCLR {theirs:.0f} MiB, fair {mine:.0f} MiB ({mine / theirs:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["time", "memory"])
    parser.add_argument("--workload", choices=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        measure_memory(WORKLOADS[args.workload], args.child)
        return
    print(f"Keras {keras.__version__} on {keras.backend.backend()}")
    names = [args.workload] if args.workload else list(WORKLOADS)
    # Memory first: a child process starts from its parent's peak.
    for name in names if args.only != "time" else []:
        if name in SMALL:
            report_memory(name)
    for name in names if args.only != "memory" else []:
        report_time(name, WORKLOADS[name], args.rounds)


if __name__ == "__main__":
    main()
