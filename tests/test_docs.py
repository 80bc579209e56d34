"""The docs: their examples run, their links lead somewhere, and no name is missing."""

import functools
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import stand_ins
from helpers import ROOT
from kinds import tiny_backbone
from loans import loans, make_classifier
from PIL import Image

import keras_sfrl as sfrl
from keras_sfrl.cli.main import main
from keras_sfrl.model import pretraining

pytestmark = pytest.mark.any_backend
PAGES = {path.stem: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}

# What examples take for granted.
GIVEN = """
import functools, keras, numpy as np, keras_sfrl as sfrl
rng = np.random.default_rng(0)
unlabeled, x, x_held = rng.normal(size=(3, 60, 4)).astype("float32")
y, y_held = (x[:, 0] > 0).astype(int), (x_held[:, 0] > 0).astype(int)
images, labeled_images = rng.integers(256, size=(2, 60, 8, 8, 3), dtype="uint8")
labels, table = y, sfrl.read_table("people.csv")
from keras_sfrl.model import pretraining
pretraining.MAX_EPOCHS = 10
family = keras.applications.resnet
family.ResNet50 = functools.partial(family.ResNet50, weights=None)  # No download.
"""
GIVEN_ON_PAGE = {
    "training": """
layers = sfrl.encoders.mlp(), sfrl.augmenters.TableAugmenter()
model = sfrl.FairContrastiveModel(*layers, 2)
model.compile()
model.fit(unlabeled, (x, y))
""",
    "serving": """
sfrl.publish(sfrl.TableClassifier.load("model.keras"), "saved_models/loans")
""",
}
SMALLER = {
    r"(trials[ =])20": r"\g<1>2",
    "max_epochs=9": "max_epochs=2",
    "keras-sfrl compare": r"\g<0> --splits 2",
    r"(Table|Vector)Classifier\((?=[ir])": r"\g<0>epochs=1, ",
    # test_photos.py has the default backbone.
    "train photos/": r"\g<0> --backbone tiny.keras",
    r"ImageClassifier\(\)": 'ImageClassifier(backbone="tiny.keras", epochs=1)',
    "keras-sfrl (train|compare|tune)": r"\g<0> --epochs 1",
}


def blocks(page, language):
    text = PAGES[page].read_text("utf-8")
    for budget, smaller in SMALLER.items():
        text = re.sub(budget, smaller, text)
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("keras-sfrl")]


def write_users_files(folder, page):
    labeled = 150 if page == "labeling" else None
    people = loans(300, labeled=labeled).rename(columns={"repaid": "outcome"})
    people = people.assign(sex=["f", "m"] * 150, race=["a", "b", "c"] * 100)
    for name in "people", "new", "known":
        people.to_csv(folder / f"{name}.csv", index=False)
    if page == "command":  # As the demo writes them, but smaller.
        adult = sfrl.datasets.load_adult()
        (folder / "demo").mkdir()
        adult[:300].drop(columns=["sex", "race"]).to_csv("demo/train.csv", index=False)
        adult[-300:].to_csv("demo/audit.csv", index=False)
    if page == "serving":
        inputs = people[["income", "owns home", "sex"]]
        make_classifier().fit(inputs, people.outcome).save(folder / "model.keras")
    if page == "vectors":
        np.save(folder / "vectors.npy", np.outer(people.income, [1, 2, 3]))
    if page in ("images", "photos", "README"):
        (folder / "photos").mkdir()
        photos = np.random.default_rng(0).integers(256, size=(90, 9, 9), dtype="uint8")
        for number, photo in enumerate(photos):
            Image.fromarray(photo).save(folder / "photos" / f"{number}.png")
        files = pd.Series(range(60)).map("{}.png".format)
        known = people[:60].assign(file=files, person=range(60))
        for name in "known", "groups":
            known.to_csv(folder / f"{name}.csv", index=False)
        for name in "new", "test":
            (folder / name).symlink_to("photos")
        tiny_backbone().save(folder / "tiny.keras")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if blocks(page, "python") or commands(page)]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    def run(*arguments, backend="tensorflow"):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"KERAS_BACKEND": backend, "JAX_NUM_CPU_DEVICES": "2"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, (arguments, done.stderr[-3000:])

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.setattr(pretraining, "MAX_EPOCHS", 10)
    stand_ins.use(monkeypatch, None)  # test_compare.py trains the real peers.
    write_users_files(tmp_path, page)
    for arguments in commands(page):
        assert main(arguments) == 0
    programs = {}
    for block in blocks(page, "python"):
        backend = "jax" if "keras.distribution" in block else "tensorflow"
        programs.setdefault(backend, [GIVEN, GIVEN_ON_PAGE.get(page, "")]).append(block)
    for backend, program in programs.items():
        run("-c", "\n".join(program), backend=backend)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    text = PAGES[page].read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            plain = (re.sub(r"[^\w -]", "", title.lower()) for title in headings)
            assert anchor in [title.replace(" ", "-") for title in plain]


def names_in_reference():
    """In a cell such as `a.b`, `.c`, the second name is `a.c`."""
    text = PAGES["reference"].read_text("utf-8")
    for cell in re.findall(r"^\| (`.*?) \|", text, re.M):
        first, *others = re.findall(r"`(.*?)`", cell)
        yield from [first, *(first.rpartition(".")[0] + name for name in others)]


def test_every_public_name_is_in_the_reference_and_has_a_docstring():
    listed, public = set(names_in_reference()), set()
    for name in sfrl.__all__:
        inner = getattr(getattr(sfrl, name), "__all__", None)
        public |= {f"{name}.{each}" for each in inner} if inner else {name}

    assert public - listed == set()
    objects = {n: functools.reduce(getattr, n.split("."), sfrl) for n in listed}
    assert [n for n, found in objects.items() if not found.__doc__] == []
