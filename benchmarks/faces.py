"""`ImageClassifier` and `VectorClassifier` against the linear probe, on CelebA's faces.

    python -m benchmarks.faces FOLDER list_attr_celeba.txt

The files in FOLDER are named PERSON_NUMBER.jpg, where NUMBER.jpg is CelebA's own name.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from benchmarks.probe import fit_probe
from keras_sfrl.backends import backend
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.photos import Photos
from keras_sfrl.images.pretrained import DEFAULT_BACKBONE, load_backbone

LABELS = ("Smiling", "Attractive", "Blond_Hair", "Wavy_Hair", "Young")
GROUP, LABELED = "Male", 600
METRICS = [
    "accuracy",
    "worst_group_accuracy",
    "worst_cell_accuracy",
    "equalized_odds_sum",
]


def load_faces(folder: Path, attributes: Path) -> pd.DataFrame:
    known = pd.read_csv(attributes, sep=r"\s+", skiprows=1) > 0
    faces = sfrl.read_images(folder)
    faces[["person", "name"]] = faces.index.str.split("_").tolist()
    return faces.join(known, on="name", how="inner").astype({"person": int})


def split(faces: pd.DataFrame, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The images to train on, in the order of labeling, and a third of the people's."""
    rng = np.random.default_rng(seed)
    people = rng.permutation(np.unique(faces.person))
    is_tested = faces.person.isin(people[: len(people) // 3]).to_numpy()
    return rng.permutation(np.flatnonzero(~is_tested)), np.flatnonzero(is_tested)


def run(
    faces: pd.DataFrame, vectors: np.ndarray, label: str, seed: int
) -> Iterator[dict]:
    trained, tested = split(faces, seed)
    truth, files = faces[label].to_numpy(int), faces.file.to_numpy()
    y = np.where(np.arange(len(trained)) < LABELED, truth[trained], np.nan)
    probe = fit_probe(vectors[trained], truth[trained[:LABELED]])
    predictions = {"the probe": probe.predict(vectors[tested])}
    for kind, x in (sfrl.VectorClassifier, vectors), (sfrl.ImageClassifier, files):
        model = kind(random_state=seed, verbose=0).fit(x[trained], y)
        predictions[kind.__name__] = model.predict(x[tested])
    for name, predicted in predictions.items():
        groups = faces[GROUP].iloc[tested]
        result = sfrl.audit(truth[tested], predicted, sensitive_features=groups)
        yield {
            "label": label,
            "model": name,
            "seed": seed,
            **100 * result.summary.value,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("attributes", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    faces = load_faces(args.folder, args.attributes)
    backbone = FrozenBackbone(load_backbone(DEFAULT_BACKBONE, None))
    vectors = backbone.embed(Photos.of(faces.file), None, cache=True, verbose=1)[
        "vector"
    ]
    with backend.many_models():
        tasks = [(label, seed) for label in LABELS for seed in args.seeds]
        runs = pd.DataFrame([r for task in tasks for r in run(faces, vectors, *task)])
    print(f"{len(faces):,} images of {faces.person.nunique():,} people")
    for keys in ["label", "model"], ["model"]:
        print(runs.groupby(keys, sort=False)[METRICS].mean().round(1).to_string())
    worst = runs.pivot_table("worst_group_accuracy", "seed", "model")
    print("The worst group less the probe's, by seed")
    print(worst.sub(worst["the probe"], axis=0).round(2).to_string())


if __name__ == "__main__":
    main()
