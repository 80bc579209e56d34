"""Each command: it checks its outputs, reads, calls the library, and writes."""

import contextlib
import importlib
import itertools
import logging
import os
import shutil
import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import keras_sfrl as sfrl
from keras_sfrl.files import require_writable
from keras_sfrl.frames import columns
from keras_sfrl.frames.writing import TABLE_SUFFIXES, write_table

if TYPE_CHECKING:
    from keras_sfrl.auditing.report import Report

_READING = (
    "names",
    "header",
    "separator",
    "decimal",
    "date_format",
    "encoding",
    "sheet",
)


def demo(options: Namespace) -> None:
    _start_keras(options)
    from keras_sfrl.demo import run_demo

    folders = (Path("demo" if n == 1 else f"demo-{n}") for n in itertools.count(1))
    folder = options.out or next(
        f for f in folders if options.overwrite or not f.exists()
    )
    run_demo(folder, options.seed, options.overwrite)


def train(options: Namespace) -> None:
    _check_outputs(options, out=(".keras",), explain=TABLE_SUFFIXES)
    table = _read_for_training(options)
    classifier = _new_classifier(options).fit(table, options.label)
    classifier.save(options.out, overwrite=options.overwrite)
    print(f"Wrote {options.out}")
    if options.explain:
        explanation = pd.DataFrame({"row": _row_numbers(options, len(table))}).assign(
            label=columns.column(table, options.label.strip(), ""),
            hard_loss=classifier.hardest_rows(table, options.label).loss,
            weight=classifier.unlabeled_weights(table, options.label),
        )
        write_table(explanation, options.explain, options.overwrite)
        print(f"Wrote {options.explain}")


def predict(options: Namespace) -> None:
    _check_outputs(options, out=TABLE_SUFFIXES)
    table = _read(options.table, options, keep_blank_rows=True)
    identifiers = columns.select(table, options.id, "to copy")
    classifier = _saved_classifier(options)
    probabilities = classifier.predict_proba(table)
    output = {"prediction": classifier.decide(probabilities)}
    for label, values in zip(classifier.classes_, probabilities.T, strict=True):
        output[f"probability_{label}"] = values
    if clash := identifiers.keys() & output.keys():
        raise ValueError(f"--id cannot be {clash.pop()!r}, which is an output column.")
    write_table(pd.DataFrame(identifiers | output), options.out, options.overwrite)
    print(f"Wrote {len(table):,} predictions to {options.out}")


def audit(options: Namespace) -> None:
    _check_outputs(options, json=(), html=())
    table = _read(options.table, options)
    columns.require_columns(options.groups, table.columns, "to make groups of")
    classifier = _saved_classifier(options)
    result = classifier.audit(
        table, options.label, groups=options.groups, unlabeled=options.unlabeled or None
    )
    _report(result, options)
    if not result.has_labels:
        print(f"If the labels are not in {classifier.label_!r}, give --label.")


def compare(options: Namespace) -> None:
    _check_outputs(options, json=(), html=())
    table = _read(options.table, options)
    audit_table = options.audit_table and _read(options.audit_table, options)
    classifier = _new_classifier(options)
    result = sfrl.compare(
        table,
        options.label,
        groups=options.groups,
        audit_table=audit_table,
        classifier=classifier,
        splits=options.splits,
        seed=options.seed,
        labeled=options.labeled,
        ceilings=options.ceilings,
    )
    print()
    _report(result, options)


def tune(options: Namespace) -> None:
    _check_outputs(options, out=(".keras",))
    table, untuned = _read_for_training(options), _new_classifier(options)
    directory = options.directory or options.out.with_suffix(".trials")
    classifier = sfrl.tuning.tune(
        table,
        options.label,
        classifier=untuned,
        trials=options.trials,
        directory=directory,
    )
    if classifier is not None:  # A worker leaves the rest to its chief.
        classifier.save(options.out, overwrite=options.overwrite)
        print(f"Wrote {options.out}")
        if options.directory is None:
            shutil.rmtree(classifier.trials_.attrs["folder"])
            with contextlib.suppress(OSError):  # Another search may be kept there.
                directory.rmdir()


def export(options: Namespace) -> None:
    _start_keras(options)
    from keras_sfrl.loading import open_model

    model = open_model(options.model, options.layers)
    if options.threshold is not None:
        if not hasattr(model, "threshold"):
            raise ValueError("Only a model that `train` wrote takes a threshold.")
        model.set_params(threshold=options.threshold)
    folder = options.folder or Path("saved_models", options.model.stem)
    version = sfrl.publish(model, folder, audit=options.audit, classes=options.classes)
    print(f"Wrote {version}, which reloads and answers as the model does")


def _read_for_training(options: Namespace) -> pd.DataFrame:
    """A misspelt name is refused before Keras takes its seconds to start."""
    table = _read(options.table, options)
    columns.require_columns(
        [options.label.strip()], table.columns, "to take labels from"
    )
    columns.require_columns(options.ignore, table.columns, "to ignore")
    return table


def _row_numbers(options: Namespace, rows: int) -> pd.Index:
    """Where each training row stands in the file, whose blank rows count too."""
    with warnings.catch_warnings(action="ignore"):  # They have been shown once.
        table = _read(options.table, options, keep_blank_rows=True)
    return (table if len(table) == rows else table.dropna(how="all")).index + 1


def _read(
    path: Path, options: Namespace, keep_blank_rows: bool = False
) -> pd.DataFrame:
    if path.suffix == ".keras":
        raise ValueError(f"{path} is a model, where a table is expected.")
    settings = {name: getattr(options, name) for name in _READING}
    verbatim = columns.as_names(
        getattr(options, "id", getattr(options, "groups", None))
    )
    return sfrl.read_table(
        path, verbatim=verbatim, keep_blank_rows=keep_blank_rows, **settings
    )


def _check_outputs(options: Namespace, **suffixes: tuple[str, ...]) -> None:
    inputs = (
        getattr(options, name, None) for name in ("model", "table", "audit_table")
    )
    taken = {path.resolve() for path in inputs if path}
    for name, allowed in suffixes.items():
        if path := getattr(options, name):
            if path.resolve() in taken:
                raise ValueError(
                    f"--{name} is {path}, which this command already uses."
                )
            require_writable(path, options.overwrite, allowed)
            taken.add(path.resolve())


def _start_keras(options: Namespace) -> None:
    """As it loads, TensorFlow logs to the descriptor itself, whatever the log level."""
    if options.debug:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    standard_error = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("keras").ops.zeros(())
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


def _new_classifier(options: Namespace) -> "sfrl.TableClassifier":
    _start_keras(options)
    return sfrl.TableClassifier(
        ignore=options.ignore,
        column_types=dict(options.types),
        classes="all" if options.classes == ["all"] else options.classes,
        unlabeled=options.unlabeled,
        positive=options.positive,
        threshold=options.threshold,
        random_state=options.seed,
        **({} if options.epochs is None else {"epochs": options.epochs}),
    )


def _saved_classifier(options: Namespace) -> "sfrl.TableClassifier":
    _start_keras(options)
    classifier = sfrl.TableClassifier.load(options.model)
    if options.threshold is not None:
        classifier.set_params(threshold=options.threshold)
    return classifier


def _report(result: "Report", options: Namespace) -> None:
    for path, write in (options.json, result.to_json), (options.html, result.to_html):
        if path:
            write(path, overwrite=options.overwrite)
    print(result)
    for path in filter(None, (options.json, options.html)):
        print(f"Wrote {path}")
