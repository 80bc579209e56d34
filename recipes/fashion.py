"""Two tasks with a planted minority that no model is told about, from Fashion-MNIST.

tinted: T-shirts and dresses are red, pullovers and coats green, but for 3% of each.
turned: all ten classes, and 5% of the images lie on their side.

1,000 training images have a label. In the test images, the minority is half.
Fashion-MNIST is by Xiao, Rasul and Vollgraf (2017), under the MIT license.
"""

import argparse
import gzip
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from keras_sfrl.auditing.result import Audit

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
T_SHIRT, PULLOVER, DRESS, COAT = 0, 2, 3, 4
TASKS, WEIGHTINGS = ("tinted", "turned"), ("alignment", "uniform")
LABELED, EPOCHS, STEPS, BATCH_SIZE = 1000, 15, 100, 64


class Images(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    garment: np.ndarray
    group: pd.Series


def read_fashion_mnist(folder: Path | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and the test images: from the four .gz files, or else from TFDS."""
    if folder is None:
        import tensorflow_datasets as tfds

        splits = ["train", "test"]
        return tfds.as_numpy(
            tfds.load("fashion_mnist", split=splits, batch_size=-1, as_supervised=True)
        )

    def read(name: str, header: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, "uint8", offset=header)

    return [
        (
            read(f"{split}-images-idx3", 16).reshape(-1, 28, 28, 1),
            read(f"{split}-labels-idx1", 8),
        )
        for split in ("train", "t10k")
    ]


def plant(
    task: str,
    x: np.ndarray,
    garment: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> Images:
    """Shuffles the images, and makes that `share` of them the minority."""
    rows = rng.permutation(len(x))
    if task == "tinted":
        rows = rows[np.isin(garment[rows], (T_SHIRT, PULLOVER, DRESS, COAT))]
    x, garment = x[rows], garment[rows].astype(int)
    is_minority = rng.permutation(len(x)) < share * len(x)
    if task == "tinted":
        y = np.isin(garment, (PULLOVER, COAT)).astype(int)
        x = x * np.eye(3, dtype="uint8")[y ^ is_minority, None, None]
    else:
        y, x = garment, np.where(is_minority[:, None, None, None], x.swapaxes(1, 2), x)
    group = pd.Series(np.where(is_minority, "minority", "majority"), name="group")
    return Images(x, y, garment, group)


def load_task(task: str, seed: int, folder: Path | None) -> tuple[Images, Images]:
    train, test = read_fashion_mnist(folder)
    rng, share = np.random.default_rng(seed), {"tinted": 0.03, "turned": 0.05}[task]
    return plant(task, *train, share, rng), plant(task, *test, 0.5, rng)


def make_augmenter() -> keras.Layer:
    """It neither recolors nor turns: to undo what was planted is to know the group."""
    return sfrl.augmenters.ImageAugmenter(crop_area=(0.7, 1), jitter=0, gray=0, blur=0)


def train(
    images: Images,
    seed: int,
    epochs: int,
    verbose: int = 0,
    labeled: int = LABELED,
    **settings: Any,
) -> sfrl.FairContrastiveModel:
    model = sfrl.FairContrastiveModel(
        sfrl.encoders.conv_net(seed=seed),
        make_augmenter(),
        num_classes=int(images.y.max()) + 1,
        seed=seed,
        **settings,
    )
    model.compile()
    model.fit(
        images.x[labeled:],
        labeled=(images.x[:labeled], images.y[:labeled]),
        batch_size=BATCH_SIZE,
        epochs=epochs,
        steps_per_epoch=STEPS,
        verbose=verbose,
    )
    return model


def audit(model: keras.Model, images: Images) -> Audit:
    probabilities = model.predict(images.x, batch_size=500, verbose=0)
    return sfrl.audit(
        images.y,
        probabilities.argmax(axis=1),
        sensitive_features=images.group,
        scores=probabilities,
    )


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folder",
        type=Path,
        default=DEBIAN_FOLDER if DEBIAN_FOLDER.is_dir() else None,
        help="of the four .gz files. By default Debian's package, or else TFDS",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    add_source(parser)
    parser.add_argument("--weighting", choices=WEIGHTINGS, default="alignment")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="of 100 steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a new folder; default: results/TASK")
    args = parser.parse_args()
    out = args.out or Path("results", args.task)
    if (out / "model.keras").exists():
        parser.error(f"{out} holds a finished run: give another --out")

    images, test = load_task(args.task, args.seed, args.folder)
    model = train(images, args.seed, args.epochs, verbose=2, weighting=args.weighting)

    out.mkdir(parents=True, exist_ok=True)
    unlabeled, labeled = images.x[LABELED:], (images.x[:LABELED], images.y[:LABELED])
    sfrl.plots.views(model.augmenter, unlabeled).savefig(out / "views.png")
    sfrl.plots.weighted_images(model, unlabeled, labeled).savefig(out / "weights.png")
    sfrl.plots.curves(model.history).savefig(out / "curves.png")
    model.save(out / "model.keras")
    result = audit(model, test)
    result.to_html(out / "report.html", overwrite=True)
    print(f"\n{result}\n\nWrote the model, the report and three pictures to {out}")


if __name__ == "__main__":
    main()
