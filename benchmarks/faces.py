"""The classifiers of photos and vectors against the linear probe, on CelebA's faces.

    python -m benchmarks.faces FOLDER list_attr_celeba.txt

The files in FOLDER are named PERSON_NUMBER.jpg, where NUMBER.jpg is CelebA's own name.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from benchmarks.probe import fit_probe
from keras_sfrl.backends import backend
from keras_sfrl.classifier.decisions import threshold_for_rate
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.photos import Photos
from keras_sfrl.images.pretrained import DEFAULT_BACKBONE, load_backbone

LABELS = ("Smiling", "Attractive", "Blond_Hair", "Wavy_Hair", "Young")
SAFETY = "Wearing_Lipstick"  # It is itself the main way in which the images differ.
GROUPS, LABELED = {SAFETY: "Young", "Male": "Young"}, 600
PROBE, MATCHED = "the probe", "the matched probe"
OURS, BALANCED = "keras-sfrl", "balance=0.01"
METRICS = [
    "accuracy",
    "true_positive_rate",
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
    faces: pd.DataFrame, vectors: np.ndarray, label: str, seed: int, photos: bool
) -> Iterator[dict]:
    trained, tested = split(faces, seed)
    truth, files = faces[label].to_numpy(int), faces.file.to_numpy()
    y = np.where(np.arange(len(trained)) < LABELED, truth[trained], np.nan)
    kind, x = (
        (sfrl.ImageClassifier, files) if photos else (sfrl.VectorClassifier, vectors)
    )
    model = kind(random_state=seed, verbose=0).fit(x[trained], y)
    found = model.audit(x[tested], truth[tested]).metrics["equalized_odds_sum"].value
    probe = fit_probe(vectors[trained], truth[trained[:LABELED]])
    predictions = {
        PROBE: probe.predict(vectors[tested]),
        OURS: model.predict(x[tested]),
    }
    with warnings.catch_warnings(action="ignore"):  # Where it does nothing.
        predictions[BALANCED] = model.set_params(balance=0.01).predict(x[tested])
        rate = model.predict(x[trained]).mean()
    cut = threshold_for_rate(probe.decision_function(vectors[trained]), rate)
    predictions[MATCHED] = (probe.decision_function(vectors[tested]) >= cut).astype(int)
    for name, predicted in predictions.items():
        groups = faces[GROUPS.get(label, "Male")].iloc[tested]
        result = sfrl.audit(truth[tested], predicted, sensitive_features=groups)
        keys = {"label": label, "model": name, "seed": seed}
        figures = result.summary.value[METRICS].to_dict()
        figures["found_gap"] = found if name == OURS else np.nan
        yield keys | {metric: 100 * value for metric, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("attributes", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--labels", nargs="+", default=[*LABELS, SAFETY])
    parser.add_argument("--photos", action="store_true", help="by `ImageClassifier`")
    parser.add_argument("--out", type=Path, help="a CSV file of every run")
    args = parser.parse_args()
    faces = load_faces(args.folder, args.attributes)
    backbone = FrozenBackbone(load_backbone(DEFAULT_BACKBONE, None))
    embedded = backbone.embed(Photos.of(faces.file), None, cache=True, verbose=1)
    tasks = itertools.product(args.labels, args.seeds, [args.photos])
    with backend.many_models():
        runs = pd.DataFrame(
            [row for task in tasks for row in run(faces, embedded["vector"], *task)]
        )
    if args.out:
        runs.to_csv(args.out, index=False)
    print(f"{len(faces):,} images of {faces.person.nunique():,} people")
    for some, keys in (runs, ["label", "model"]), (runs[runs.label != SAFETY], "model"):
        means = some.groupby(keys, sort=False)[[*METRICS, "found_gap"]].mean()
        print(means.round(1).to_string())


if __name__ == "__main__":
    main()
