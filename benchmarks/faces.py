"""The classifiers of photos and vectors against the linear probe, on CelebA's faces.

Files are named PERSON_NUMBER.jpg, where NUMBER.jpg is CelebA's own name.
"""

import functools
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from benchmarks.probe import fit_probe
from keras_sfrl.classifier.decisions import threshold_for_rate
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.photos import Photos
from keras_sfrl.images.pretrained import DEFAULT_BACKBONE, load_backbone
from recipes.fashion import WEIGHTINGS

LABELS = ("Smiling", "Attractive", "Blond_Hair", "Wavy_Hair", "Young")
OTHERS = (
    "Bangs",
    "Big_Nose",
    "Arched_Eyebrows",
    "Bags_Under_Eyes",
    "Pointy_Nose",
    "Wearing_Earrings",
)
SAFETY = "Wearing_Lipstick"  # It is itself the main way in which the images differ.
GROUPS, LABELED = {SAFETY: "Young"}, 600
PROBE, MATCHED = "the probe", "the matched probe"
OURS, BALANCED = "keras-sfrl", "balance=0.01"
WAYS = {
    "frozen DINOv2": {},
    "from scratch": {"backbone": None},
    # Short and small, for a CPU. The backbone's rate is a hundredth of that given.
    "fine-tuned ResNet-18": {
        "backbone": "hf://timm/resnet18.a1_in1k",
        "fine_tune": True,
        "image_size": 64,
        "batch_size": 32,
        "epochs": 2,
        "learning_rate": 0.03,
    },
}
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
    faces: pd.DataFrame, vectors: np.ndarray, label: str, seed: int
) -> Iterator[dict]:
    trained, tested = split(faces, seed)
    truth = faces[label].to_numpy(int)
    y = np.where(np.arange(len(trained)) < LABELED, truth[trained], np.nan)
    x, model = vectors, sfrl.VectorClassifier(random_state=seed, verbose=0)
    model.fit(x[trained], y)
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
        figures = result.summary.value[METRICS].to_dict()
        yield {"model": name, "seed": seed, "found_gap": float(found), **figures}


def trained(folder: Path, attributes: Path, label: str, seed: int) -> Iterator[dict]:
    """`ImageClassifier` on the files, in each way, with either weighting."""
    faces = load_faces(folder, attributes)
    train, test = (faces.iloc[rows] for rows in split(faces, seed))
    y = np.where(np.arange(len(train)) < LABELED, train[label].astype(int), np.nan)
    for (way, settings), weighting in itertools.product(WAYS.items(), WEIGHTINGS):
        model = sfrl.ImageClassifier(
            weighting=weighting, random_state=seed, verbose=0, **settings
        )
        predicted = model.fit([*train.file], y).predict([*test.file])
        truth = test[label].to_numpy(int)
        result = sfrl.audit(truth, predicted, sensitive_features=test.Male)
        figures = result.summary.value[METRICS].to_dict()
        yield {"model": weighting, "way": way, "seed": seed, **figures}


@functools.cache
def embedded(folder: Path, attributes: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The faces, and the vectors that `ImageClassifier` makes of them."""
    faces = load_faces(folder, attributes)
    backbone = FrozenBackbone(load_backbone(DEFAULT_BACKBONE, None))
    return faces, backbone.embed(Photos.of(faces.file), None, cache=True, verbose=1)[
        "vector"
    ]
