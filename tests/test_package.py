"""The package as a whole: its imports, its data and its recipe."""

import doctest
import importlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, only_on, run_python

import keras_sfrl as sfrl


def test_one_file_holds_all_private_imports():
    sources = Path(sfrl.__file__).parent.rglob("*.py")
    private = re.compile(r"keras\.src|jax\._src|tensorflow\.(python|core)")

    users = [path.name for path in sources if private.search(path.read_text("utf-8"))]

    assert users == ["keras_internals.py"]


def saved_classes():
    sources = Path(sfrl.__file__).parent.rglob("*.py")
    saved = re.compile(r"register_keras_serializable.*\nclass (\w+)")
    names = [n for path in sources for n in saved.findall(path.read_text("utf-8"))]
    return {f"keras_sfrl>{name}" for name in names}


def test_every_saved_class_is_in_a_kept_model():
    kept = (ROOT / "tests" / "saved").glob("*.keras")
    configs = [zipfile.Path(path, "config.json").read_text() for path in kept]

    assert set(re.findall(r"keras_sfrl>\w+", "".join(configs))) == saved_classes()


@pytest.mark.any_backend
def test_the_docstrings_examples_run():
    root, runner = Path(sfrl.__file__).parent, doctest.DocTestRunner()
    for path in (p for p in root.rglob("*.py") if ">>> " in p.read_text("utf-8")):
        parts = path.relative_to(root.parent).with_suffix("").parts
        for example in doctest.DocTestFinder().find(
            importlib.import_module(".".join(parts))
        ):
            runner.run(example)

    assert runner.failures == 0 < runner.tries


@pytest.mark.any_backend
def test_importing_the_package_is_enough_to_load_every_saved_class():
    printed = run_python(
        "-c", "import keras_sfrl, keras; print(*keras.saving.get_custom_objects())"
    )

    assert set(printed.split()) == saved_classes()


@only_on("jax", "torch")
def test_training_needs_no_tensorflow():
    printed = run_python(
        "-c",
        """
import sys
sys.modules["tensorflow"] = None
from helpers import LABELED, UNLABELED, make_model
print(make_model().fit(UNLABELED, LABELED, pretrain_epochs=1, verbose=0).history)
""",
    )

    assert "contrastive_loss" in printed


@only_on("jax", "torch")
@pytest.mark.parametrize("order", ["keras_sfrl, tensorflow", "tensorflow, keras_sfrl"])
def test_gpus_are_hidden_from_tensorflow_whichever_is_imported_first(order, tmp_path):
    """A stand-in for TensorFlow records the call, as there may be no GPU to hide."""
    (tmp_path / "tensorflow.py").write_text(
        "class config:\n    def set_visible_devices(*arguments): print(arguments)"
    )

    printed = run_python(
        "-c",
        f"import keras, sys; sys.path.insert(0, {str(tmp_path)!r}); import {order}",
    )

    assert printed.strip() == "([], 'GPU')"


def test_adult_is_whole_and_clean():
    table = sfrl.datasets.load_adult()

    assert table.shape == (48842, 15)
    assert table.income.value_counts().to_dict() == {"<=50K": 37155, ">50K": 11687}
    assert list(table.sex.cat.categories) == ["Female", "Male"]
    assert table.workclass.isna().sum() == 2799


@only_on("tensorflow")
@pytest.mark.slow
def test_the_adult_recipe_beats_the_majority_class_for_both_sexes():
    printed = run_python(
        ROOT / "recipes" / "adult.py", "--seed", "100", "--epochs", "1"
    )

    accuracy = dict(re.findall(r"^(All|Female|Male) +\d+ +([\d.]+)%", printed, re.M))
    assert float(accuracy["All"]) > 82
    assert float(accuracy["Female"]) > 90
    assert float(accuracy["Male"]) > 77


@only_on("torch")
@pytest.mark.slow
def test_the_gpu_benchmark_runs_small_and_without_tensorflow(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError")
    small = (
        "--encoders conv_net --precisions bfloat16 --side 8 --batch-size 4 --steps 2"
    )

    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.gpu", *small.split()],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )

    assert "The golden cases pass" in printed
    rows = re.findall(r"bfloat16 \| (\w+) \| [\d,.]+ \| [\d.]+ \| [\d,]+ ", printed)
    assert rows == ["SimCLR", "fair", "Jacobian"]
