"""Whole training on images against lightly's plain SimCLR, and memory over a stream.

python -m benchmarks.images speed --lightly PYTHON
python -m benchmarks.images memory

PYTHON is the interpreter of an environment with lightly. Run nothing else meanwhile.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import keras_sfrl as sfrl

BATCH, LABELED = 64, 256


class Workload(NamedTuple):
    side: int
    steps: int
    filters: tuple[int, ...] = ()


WORKLOADS = {
    "conv": Workload(28, 40, (16, 32, 64)),
    "wide conv": Workload(28, 40, (32, 64, 128)),
    "resnet18": Workload(64, 3),
}


def noise(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(
        256, size=(count, side, side, 3), dtype="u1"
    )


def per_step(epoch: Callable[[], object], steps: int, rounds: int) -> float:
    """The median in milliseconds, after one round to compile."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:]) / steps


def time_ours(name: str, rounds: int) -> dict[str, float]:
    import keras

    side, steps, filters = WORKLOADS[name]
    x = noise(steps * BATCH, side)
    labeled = noise(LABELED, side), np.arange(LABELED) % 2

    def whole(augmenter: keras.Layer) -> float:
        make = sfrl.encoders.conv_net if filters else sfrl.encoders.resnet18
        encoder = make(filters) if filters else make(small_stem=False)
        model = sfrl.FairContrastiveModel(encoder, augmenter, 2, top_k=0.9)
        model.compile()
        options = {"pretrain_epochs": 0, "batch_size": BATCH, "verbose": 0}
        return per_step(lambda: model.fit(x, labeled, **options), steps, rounds)

    found = {"whole": whole(sfrl.augmenters.ImageAugmenter())}
    # Our augmenter runs inside the step, so it is timed in a model of its own.
    images, augmenter = keras.Input(x.shape[1:]), sfrl.augmenters.ImageAugmenter()
    twice = keras.layers.Lambda(
        lambda x: sum(keras.ops.sum(augmenter(x, training=True), (1, 2)) for _ in "ab"),
        output_shape=(3,),
    )
    twice.augmenter = augmenter
    views = keras.Model(images, twice(images))
    found["input"] = per_step(lambda: views.predict(x, BATCH, verbose=0), steps, rounds)
    return found | {"step": whole(keras.layers.Identity())}


def peak_memory(folder: str) -> dict[str, float]:
    data = sfrl.datasets.from_folder(
        folder, image_size=64, labeled=256, batch_size=BATCH
    )
    augmenter = sfrl.augmenters.ImageAugmenter()
    model = sfrl.FairContrastiveModel(sfrl.encoders.conv_net((8, 8, 8)), augmenter, 2)
    model.compile()
    start = time.perf_counter()
    model.fit(data.unlabeled, data.labeled, pretrain_epochs=1, verbose=0)
    return {
        "MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "seconds": time.perf_counter() - start,
    }


def child(*command: object, backend: str = "tensorflow") -> dict[str, float]:
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def own_child(*arguments: object, backend: str = "tensorflow") -> dict[str, float]:
    return child(sys.executable, "-m", __spec__.name, *arguments, backend=backend)


def report_speed(args: argparse.Namespace, folder: Path) -> None:
    def show(side: str, times: dict[str, float], peer: float) -> None:
        print(
            f"  {side}: {1000 * BATCH / times['whole']:,.0f} images/s, "
            f"{peer / times['whole']:.2f}x;",
            ", ".join(f"{part} {ms:.1f} ms" for part, ms in times.items()),
            flush=True,
        )

    script = Path(__file__).with_name("lightly_simclr.py")
    for name in args.workloads:
        side, steps, filters = WORKLOADS[name]
        np.save(folder / "x.npy", noise(steps * BATCH, side))
        by_workers = [
            child(
                args.lightly, script, folder / "x.npy", BATCH, n, args.rounds, *filters
            )
            for n in range((os.cpu_count() or 1) + 1)
        ]
        wholes = [times["whole"] for times in by_workers]
        print(f"{name}: lightly by number of workers, {np.round(wholes, 1)} ms")
        show("lightly", by_workers[0] | {"whole": min(wholes)}, min(wholes))
        for backend in args.backends:
            arguments = "ours", "--workloads", name, "--rounds", args.rounds
            show(backend, own_child(*arguments, backend=backend), min(wholes))


def report_memory(args: argparse.Namespace, folder: Path) -> None:
    rng, written = np.random.default_rng(0), 0
    for count in args.images // 10, args.images:
        for n in range(written, count):
            (folder / str(n % 2)).mkdir(exist_ok=True)
            pixels = rng.integers(256, size=(64, 64, 3), dtype="u1")
            Image.fromarray(pixels).save(folder / str(n % 2) / f"{n}.jpg")
        written, found = count, own_child("peak", "--folder", folder)
        print(f"{count:,} images: {found['MiB']:.0f} MiB, {found['seconds']:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "memory", "ours", "peak"])
    parser.add_argument("--lightly", metavar="PYTHON")
    parser.add_argument("--workloads", nargs="+", default=list(WORKLOADS))
    parser.add_argument("--backends", nargs="+", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.what == "ours":
        print(json.dumps(time_ours(args.workloads[0], args.rounds)))
    elif args.what == "peak":
        print(json.dumps(peak_memory(args.folder)))
    else:
        with tempfile.TemporaryDirectory() as folder:
            report = report_speed if args.what == "speed" else report_memory
            report(args, Path(folder))


if __name__ == "__main__":
    main()
