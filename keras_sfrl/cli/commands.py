"""Each command: it checks its outputs, reads, calls the library, and writes."""

import codecs
import contextlib
import importlib
import itertools
import logging
import os
import shutil
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from keras_sfrl.cli import inputs, sheets
from keras_sfrl.cli.inputs import Given
from keras_sfrl.files import require_writable, write_text
from keras_sfrl.frames import columns
from keras_sfrl.frames.writing import TABLE_SUFFIXES, write_table

if TYPE_CHECKING:
    from keras_sfrl.auditing.report import Report
    from keras_sfrl.classifier.estimator import Classifier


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
    given = inputs.read_for_training(options)
    classifier = _new_classifier(given, options)
    examples, label = _examples(classifier, given, options)
    if options.learning_curve:
        print("Training 15 models for the learning curve", flush=True)
        print(sfrl.learning_curve(examples, label, classifier=classifier), end="\n\n")
    classifier.fit(examples, label).save(options.out, overwrite=options.overwrite)
    print(f"Wrote {options.out}")
    if options.explain:
        names = inputs.names_of_rows(given, options, len(examples))
        explanation = (
            pd.DataFrame(names)
            .set_axis(examples.table.index)
            .assign(
                label=classifier.training_labels(examples, label),
                hard_loss=classifier.hardest_rows(examples, label).loss,
                weight=classifier.unlabeled_weights(examples, label),
            )
        )
        write_table(explanation, options.explain, options.overwrite)
        print(f"Wrote {options.explain}")


def suggest(options: Namespace) -> None:
    _check_outputs(options, out=(".csv", ".tsv"), html=())
    given = inputs.read(options)
    given.require_columns(options.id, "to show")
    if options.html and given.kind != inputs.PHOTOS:
        raise ValueError(f"--html shows photos, and {given.path} is {given.kind}.")
    classifier = _saved_classifier(given, options)
    if options.out.exists() and options.out.stat().st_size:
        earlier = inputs.read_sheet(options.out, options)
        sheets.require_unfilled(options.out, earlier, classifier.label_)
    examples = classifier.examples(given.for_classifier())
    rows = classifier.suggest(examples, options.label, options.count).row.to_numpy()
    if len(rows) == 0:
        raise ValueError("No example is left to label.")
    chosen = examples.take(rows)
    cells = classifier.cells_to_label_by(chosen).assign(
        **columns.select(chosen.table, options.id, "")
    )
    if given.kind == inputs.PHOTOS:
        files = np.array(inputs.names_of_rows(given, options, 0)["file"])[rows]
        cells.insert(0, "file", files)
    sheet = sheets.sheet_of(
        classifier, examples, rows, cells, given.kind != inputs.PHOTOS
    )
    # As the table is, so that one option reads both. A spreadsheet needs UTF-8's mark.
    is_usual = codecs.lookup(options.encoding).name == "utf-8"
    encoding = "utf-8-sig" if is_usual else options.encoding
    write_table(sheet, options.out, options.overwrite, encoding)
    print(f"Wrote {len(sheet):,} examples to {options.out}")
    if options.html:
        page = sheets.page_of(classifier, chosen, sheet.file, options.out.name)
        write_text(page, options.html, options.overwrite)
        print(f"Wrote {options.html}")
    print(f"Fill in {sheet.columns[-2]!r}, and train again with --picked {options.out}")


def predict(options: Namespace) -> None:
    _check_outputs(options, out=TABLE_SUFFIXES)
    given = inputs.read(options, keep_blank_rows=True)
    given.require_columns(options.id, "to copy")
    identifiers = columns.select(given.table, options.id, "")
    if given.kind == inputs.PHOTOS:
        identifiers |= inputs.names_of_rows(given, options, 0)
    classifier = _saved_classifier(given, options)
    probabilities = classifier.predict_proba(given.for_classifier())
    output = {"prediction": classifier.decide(probabilities)}
    for label, values in zip(classifier.classes_, probabilities.T, strict=True):
        output[f"probability_{label}"] = values
    if clash := identifiers.keys() & output.keys():
        raise ValueError(f"--id cannot be {clash.pop()!r}, which is an output column.")
    write_table(pd.DataFrame(identifiers | output), options.out, options.overwrite)
    print(f"Wrote {len(probabilities):,} predictions to {options.out}")


def audit(options: Namespace) -> None:
    _check_outputs(options, json=(), html=())
    if options.show_examples and not options.html:
        raise ValueError("--show-examples is for the report: give --html.")
    given = inputs.read(options)
    given.require_columns(options.groups, "to make groups of")
    given.require_columns(options.entity, "to tell people apart by")
    classifier = _saved_classifier(given, options)
    result = classifier.audit(
        *_examples(classifier, given, options),
        groups=options.groups or None,
        unlabeled=options.unlabeled or None,
        show_examples=options.show_examples,
    )
    read = options.data, options.table
    result.subject.data = " with ".join(p.absolute().name for p in read if p)
    _report(result, options)
    if not result.has_labels:
        usual = repr(classifier.label_) if classifier.label_ else "subfolders"
        print(f"If the labels are not in {usual}, give --label.")


def compare(options: Namespace) -> None:
    _check_outputs(options, json=(), html=())
    given = inputs.read_for_training(options)
    audit_table = options.audit_table and inputs.read_audit_table(given, options)
    classifier = _new_classifier(given, options)
    result = sfrl.compare(
        *_examples(classifier, given, options),
        groups=options.groups or None,
        entity=options.entity,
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
    given = inputs.read_for_training(options)
    untuned = _new_classifier(given, options)
    directory = options.directory or options.out.with_suffix(".trials")
    classifier = sfrl.tuning.tune(
        *_examples(untuned, given, options),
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
    if decisions := _decisions(options):
        if not hasattr(model, "threshold"):
            raise ValueError(
                "Only a model that `train` wrote takes a threshold, or what sets one, "
                "or a balance."
            )
        model.set_params(**decisions)
    folder = options.folder or Path("saved_models", options.model.stem)
    version = sfrl.publish(model, folder, audit=options.audit, classes=options.classes)
    print(f"Wrote {version}, which reloads and answers as the model does")


def clear_cache(options: Namespace) -> None:
    sfrl.clear_cache()
    print("No photo's vector is kept")


def _check_outputs(options: Namespace, **suffixes: tuple[str, ...]) -> None:
    read = "model", "data", "table", "audit_table"
    taken = {path.resolve() for name in read if (path := getattr(options, name, None))}
    taken |= {path.resolve() for path in getattr(options, "picked", ())}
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


def _new_classifier(given: Given, options: Namespace) -> "Classifier":
    _start_keras(options)
    return getattr(sfrl, inputs.ESTIMATORS[given.kind])(
        **inputs.settings(given, options),
        classes="all" if options.classes == ["all"] else options.classes,
        unlabeled=options.unlabeled,
        positive=options.positive,
        class_weight=options.class_weight,
        **_decisions(options),
        random_state=options.seed,
        **({} if options.epochs is None else {"epochs": options.epochs}),
    )


def _saved_classifier(given: Given, options: Namespace) -> "Classifier":
    _start_keras(options)
    classifier = sfrl.load(options.model)
    kinds = {name: kind for kind, name in inputs.ESTIMATORS.items()}
    if (kind := kinds[type(classifier).__name__]) != given.kind:
        raise ValueError(
            f"{options.model} takes {kind}, and {given.path} is {given.kind}."
        )
    return classifier.set_params(
        **inputs.settings(given, options), **_decisions(options)
    )


def _examples(classifier: "Classifier", given: Given, options: Namespace) -> tuple:
    """`X` and `y`, with the people, weights and sheets that the options name."""
    examples = classifier.examples(given.for_classifier())
    examples = examples.given(options.entity, sample_weight=options.sample_weight)
    if not options.picked:
        return examples, options.label
    name = options.label or getattr(classifier, "label_", None)
    labels = classifier.training_labels(examples, name)
    filled = {path: inputs.read_sheet(path, options) for path in options.picked}
    labels, is_picked = sheets.with_sheets(classifier, examples, labels, filled)
    return examples.given(picked=is_picked), labels


def _decisions(options: Namespace) -> dict[str, float | None]:
    """The settings that were given, of those that may be changed after training."""
    aims = {
        name: getattr(options, name, None) for name in ("threshold", "recall", "select")
    }
    is_aimed = any(value is not None for value in aims.values())
    balance = getattr(options, "balance", None)
    return (aims if is_aimed else {}) | (
        {} if balance is None else {"balance": balance}
    )


def _report(result: "Report", options: Namespace) -> None:
    for path, write in (options.json, result.to_json), (options.html, result.to_html):
        if path:
            write(path, overwrite=options.overwrite)
    print(result)
    for path in filter(None, (options.json, options.html)):
        print(f"Wrote {path}")
