"""The whole path on the bundled Adult table: train, audit, save and export."""

import copy
from pathlib import Path

import numpy as np

from keras_sfrl.auditing import terminal
from keras_sfrl.classifier.balancing import SUGGESTED
from keras_sfrl.classifier.publishing import publish
from keras_sfrl.comparison import names
from keras_sfrl.comparison.peers import labeled_only
from keras_sfrl.comparison.splits import split_rows
from keras_sfrl.datasets import load_adult
from keras_sfrl.files import require_writable
from keras_sfrl.frames.writing import write_table
from keras_sfrl.tables.classifier import TableClassifier

LABELED_ROWS = 1000
FILES = ("model.keras", "report.html", "found.html", "train.csv", "audit.csv")


def run_demo(folder: Path, seed: int, overwrite: bool) -> None:
    model_path, report_path, found_path, train_path, audit_path = (
        folder / name for name in FILES
    )
    for name in FILES:
        require_writable(folder / name, overwrite)

    adult = load_adult().drop(columns="fnlwgt")
    (split,) = split_rows(np.ones(len(adult), bool), None, LABELED_ROWS, [seed])
    train = adult.iloc[split.training].drop(columns=["sex", "race"])
    train["income"] = train.income.where(split.labeled)
    test = adult.iloc[split.test]

    print(
        f"Adult census data: {len(train):,} rows to train on, of which "
        f"{LABELED_ROWS:,} have a label. None has sex or race.\n"
    )
    model = TableClassifier(random_state=seed).fit(train, "income")
    print("Training the same network on the labeled rows alone", flush=True)
    baseline = TableClassifier(random_state=seed, verbose=0)
    baseline.train(baseline.read(train, "income"), labeled_only)
    models = {
        names.OURS: model,
        f"balance={SUGGESTED}": copy.copy(model).set_params(balance=SUGGESTED),
        names.LABELED_ONLY: baseline,
    }
    audits = {name: each.audit(test, groups="sex") for name, each in models.items()}

    model.save(model_path, overwrite=overwrite)
    without_groups = model.audit(test)
    for result, path in (audits[names.OURS], report_path), (without_groups, found_path):
        result.subject.model_file, result.subject.data = (
            model_path.name,
            audit_path.name,
        )
        result.to_html(path, overwrite=overwrite)
    write_table(train, train_path, overwrite)
    write_table(test, audit_path, overwrite)
    print(f"\nThe audit with no groups, on {len(test):,} other rows\n")
    print(terminal.brief_text(without_groups))
    print("\nThe audit by sex, on the same rows\n")
    print(terminal.audit_text(audits))
    print("This is one split. `keras-sfrl compare` ranks more models, over several.")
    print(f"\nWrote {', '.join(FILES)} to {folder}", flush=True)
    version = publish(model, folder / "saved_models/adult", audit=audits[names.OURS])
    print(f"Exported a SavedModel, with its card and a sample request, to {version}")
