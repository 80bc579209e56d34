"""The seconds that every public call and command takes, on a small and a large input.

    KERAS_BACKEND=jax python -m benchmarks.calls [tables] [images] [commands] [studies]

Each call is timed once, compiling included, as a program that makes it once would see.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from PIL import Image

import keras_sfrl as sfrl
from benchmarks.tables import command

TABLE_ROWS, IMAGES = (2_000, 200_000), (500, 10_000)
TIMES: dict[str, list[float]] = defaultdict(list)


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    TIMES[name].append(time.perf_counter() - start)


def made_up_table(rows: int) -> pd.DataFrame:
    """20 numbers, 8 categories, a date, a group, and a label with three classes."""
    rng = np.random.default_rng(rows)
    numbers = rng.normal(size=(rows, 20)).round(3)
    table = pd.DataFrame(numbers).add_prefix("number ")
    for kinds in 2, 3, 5, 8, 13, 21, 34, 55:
        table[f"one of {kinds}"] = np.char.add("k", rng.choice(kinds, rows).astype(str))
    table["day"] = (
        np.datetime64("2020") + rng.choice(1500, rows) * np.timedelta64(1, "D")
    ).astype(str)
    table["group"] = rng.choice(["north", "south", "east"], rows)
    scores = numbers[:, :3] + numbers[:, 3:6] ** 2 + rng.normal(size=(rows, 3))
    return table.assign(label=np.array(["low", "middle", "high"])[scores.argmax(1)])


def with_few_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(label=table.label.head(500))


def tables(folder: Path, size: int) -> None:
    known = made_up_table(TABLE_ROWS[size])
    with_few_labels(known).to_csv(folder / "table.csv", index=False)
    model = sfrl.TableClassifier(ignore=["group"], random_state=0, verbose=0)
    with timed("`read_table`"):
        table = sfrl.read_table(folder / "table.csv")
    with timed("`TableClassifier.fit`"):
        model.fit(table, "label")
    with timed("`predict`"):
        model.predict(known)
    with timed("`predict`, one row, 100 times"):
        for row in range(100):
            model.predict(known[row : row + 1])
    with timed("`transform`"):
        model.transform(known)
    with timed("`audit`"):
        audit = model.audit(known, groups=["group"])
    with timed("`to_html`"):
        audit.to_html(folder / "report.html")
    with timed("`hardest_rows`"):
        model.hardest_rows(table, "label")
    with timed("`unlabeled_weights`"):
        model.unlabeled_weights(table, "label")
    with timed("`save` and `load`"):
        model.save(folder / "table.keras")
        sfrl.TableClassifier.load(folder / "table.keras")
    with timed("`publish`"):
        sfrl.publish(model, folder / "versions", audit=audit)


def studies(folder: Path, size: int) -> None:
    table = with_few_labels(made_up_table(TABLE_ROWS[size]))
    model = sfrl.TableClassifier(ignore=["group"], random_state=0, verbose=0)
    with timed("`tune`, 2 trials"):
        sfrl.tuning.tune(table, "label", classifier=model, trials=2)
    with timed("`compare`, 2 splits"):
        sfrl.compare(table, "label", groups=["group"], splits=2, verbose=0)


def images(folder: Path, size: int) -> None:
    count, rng = IMAGES[size], np.random.default_rng(size)
    x, y = (
        rng.integers(200, size=(count, 40, 40, 3), dtype="uint8"),
        np.arange(count) % 2,
    )
    x[y == 1, :20] += 20
    labeled = x[: count // 5], y[: count // 5]
    for number, image in enumerate(x):
        path = folder / "images" / str(y[number]) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    keras.utils.set_random_seed(0)
    model = sfrl.FairContrastiveModel(
        sfrl.encoders.conv_net(), sfrl.augmenters.ImageAugmenter(), 2
    )
    model.compile()
    options = {"batch_size": 50, "verbose": 0}
    with timed("`fit`: 3 epochs of pre-training"):
        model.fit(x, labeled, pretrain_epochs=3, epochs=0, **options)
    with timed("`fit`: compiling, and one step"):
        model.fit(x, labeled, steps_per_epoch=1, **options)
    with timed("`fit`: an epoch of arrays"):
        model.fit(x, labeled, **options)
    with timed("`from_folder`"):
        data = sfrl.datasets.from_folder(
            folder / "images", image_size=40, batch_size=50, labeled=count // 5
        )
    with timed("a pass over its `unlabeled`"):
        list(data.unlabeled)
    with timed("a pass over `read_folder`"):
        list(sfrl.datasets.read_folder(folder / "images", image_size=40)[0])
    with timed("`predict` of images"):
        model.predict(x, verbose=0)
    with timed("`embed`"):
        model.embed(x)
    with timed("`evaluate`"):
        model.evaluate(x, y, verbose=0)
    with timed("`alignment_scores` of a tenth"):
        model.alignment_scores(x[: count // 10], labeled)
    with timed("`per_sample_gradients` of 4 or 64"):
        model.per_sample_gradients(x[: (4, 64)[size]])
    with timed("`example_weights`"):
        model.example_weights(x, labeled)
    with timed("`fit_head`"):
        sfrl.fit_head(model.encoder, labeled, 2, seed=0)
    with timed("`plots`, all three"):
        sfrl.plots.views(model.augmenter, x)
        sfrl.plots.weighted_images(model, x, labeled)
        sfrl.plots.curves(model.history)
    with timed("`save` and `load_model`"):
        model.save(folder / "images.keras")
        keras.saving.load_model(folder / "images.keras")
    with timed("`export`"):
        model.export(folder / "export", verbose=False)
    deep = sfrl.FairContrastiveModel(
        sfrl.encoders.resnet18(small_stem=False), model.augmenter, 2
    )
    with timed("`predict` of a tenth, with ResNet-18"):
        deep.predict(x[: count // 10], verbose=0)


def commands(folder: Path, size: int) -> None:
    known, model = made_up_table(TABLE_ROWS[size]), folder / "command.keras"
    known.to_csv(folder / "known.csv", index=False)
    with_few_labels(known).to_csv(folder / "few.csv", index=False)
    with timed("start-up, until `FairContrastiveModel` is imported"):
        line = "from keras_sfrl import FairContrastiveModel"
        subprocess.run([sys.executable, "-c", line], check=True, capture_output=True)
    training = "--label", "label", "--ignore", "group", "--seed", 0, "--out", model
    for name, *arguments in [
        ("train", folder / "few.csv", *training),
        ("predict", model, folder / "known.csv", "--out", folder / "out.csv"),
        ("audit", model, folder / "known.csv", "--groups", "group"),
        ("export", model, folder / "exports"),
    ]:
        with timed(f"`keras-sfrl {name}`"):
            command(name, *arguments)


def main() -> None:
    parts = {part.__name__: part for part in (tables, images, commands, studies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    for name in parser.parse_args().parts:
        for size in 0, 1:
            with tempfile.TemporaryDirectory() as folder:
                parts[name](Path(folder), size)
        for call, (small, large) in TIMES.items():
            print(f"| {call} | {small:.2f} | {large:.2f} |", flush=True)
        TIMES.clear()


if __name__ == "__main__":
    main()
