"""The commands and their options."""

import argparse
import csv
from pathlib import Path
from typing import NoReturn

from keras_sfrl import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"keras-sfrl: error: {message}. See `{self.prog} --help`.\n")


def _names(text: str) -> list[str]:
    """Split as a CSV row is, so that a name in quotes may hold a comma."""
    row = next(csv.reader([text], skipinitialspace=True), [])
    return [name.strip() for name in row if name.strip()]


def _types(text: str) -> list[tuple[str, str]]:
    pairs = [name.rpartition("=") for name in _names(text)]
    if not all(name for name, _, _ in pairs):
        raise argparse.ArgumentTypeError("write each as COLUMN=TYPE")
    return [(name.strip(), kind.strip()) for name, _, kind in pairs]


def _class_weight(text: str) -> dict[str, float] | str:
    try:
        return text if text == "balanced" else {k: float(v) for k, v in _types(text)}
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            "write balanced, or each as CLASS=WEIGHT"
        ) from None


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="keras-sfrl",
        description="Train a classifier for its worst-off group, from few labels and "
        "no demographics, and audit it.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, *files: str) -> argparse.ArgumentParser:
        found = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            allow_abbrev=False,
        )
        for file in files:
            found.add_argument(file, type=Path, metavar=file.upper(), help=_FILES[file])
        return found

    demo = command("demo", "train and audit on the bundled Adult census data")
    demo.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder")
    _add_seed(demo)

    train = command("train", "train a model on a table, photos or vectors", "data")
    _add_training(train)
    train.add_argument("--out", type=Path, required=True, metavar="MODEL.keras")
    train.add_argument(
        "--explain",
        type=Path,
        metavar="FILE",
        help="write the hardest labeled rows and each unlabeled row's weight",
    )

    train.add_argument(
        "--learning-curve",
        action="store_true",
        help="tell whether more labels would help, by training 15 more models",
    )

    predict = command("predict", "predict each row, photo or vector", "model", "data")
    predict.add_argument(
        "--id", metavar="COLUMN", help="copy this column to the output"
    )
    predict.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help=".csv, .tsv or .parquet"
    )

    audit = command("audit", "measure how a model serves each group", "model", "data")
    _add_report(audit)
    audit.add_argument("--label", metavar="COLUMN", help="default: as in training")
    _add_unlabeled(audit)
    audit.add_argument(
        "--show-examples",
        action="store_true",
        help="put typical photos or rows of each found group in the --html report",
    )

    suggest = command("suggest", "write a sheet of what to label next", "model", "data")
    suggest.add_argument(
        "--count", type=int, default=100, metavar="N", help="default: 100"
    )
    suggest.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help=".csv or .tsv, for `train --picked`",
    )
    suggest.add_argument(
        "--html", type=Path, metavar="FILE", help="a page that shows the photos"
    )
    suggest.add_argument("--id", metavar="COLUMN", help="show this column too")
    suggest.add_argument("--label", metavar="COLUMN", help="default: as in training")

    compare = command("compare", "test whether the method beats its peers", "data")
    _add_training(compare)
    _add_report(compare)
    compare.add_argument(
        "--audit-table",
        type=Path,
        metavar="TABLE",
        help="test on this table, or the photos that it lists, with labels and groups",
    )
    compare.add_argument(
        "--splits", type=int, default=5, metavar="N", help="default: 5"
    )
    compare.add_argument(
        "--labeled", type=int, metavar="N", help="train with only N of the labels"
    )
    compare.add_argument(
        "--ceilings",
        action="store_true",
        help="add a model that gets all labels, and one that gets the groups",
    )

    tune = command("tune", "search for settings, and train with the best", "data")
    _add_training(tune)
    tune.add_argument("--trials", type=int, default=20, metavar="N", help="default: 20")
    tune.add_argument("--out", type=Path, required=True, metavar="MODEL.keras")
    tune.add_argument(
        "--directory",
        type=Path,
        metavar="DIR",
        help="keep the trials here; default: beside the model, until it is written",
    )

    export = command("export", "write a model's next SavedModel version", "model")
    export.add_argument(
        "folder",
        type=Path,
        nargs="?",
        metavar="DIR",
        help="holds the versions; default: saved_models/<the model's name>",
    )
    export.add_argument(
        "--audit", type=Path, metavar="JSON", help="from `audit`, for the model card"
    )
    export.add_argument(
        "--classes", type=_names, metavar="A,B", help="their names, for a Keras model"
    )
    export.add_argument(
        "--layers",
        type=Path,
        metavar="FILE.py",
        help="run this file, which defines the model's custom layers",
    )

    command("clear-cache", "delete the vectors that are kept of photos")

    for each in train, predict, audit, compare, tune, export:
        each.add_argument(
            "--threshold",
            type=float,
            metavar="P",
            help="predict the positive class from this probability up",
        )
        each.add_argument(
            "--recall",
            type=float,
            metavar="R",
            help="set the threshold to find this share of the positives",
        )
        each.add_argument(
            "--select",
            type=float,
            metavar="S",
            help="set the threshold to select this share of the unlabeled rows",
        )
        each.add_argument(
            "--balance",
            type=float,
            metavar="P",
            help="the accuracy to spend on evening out found groups: 0.01 is one point",
        )
    for each in train, predict, audit, suggest, compare, tune:
        _add_reading(each)
    for each in train, audit, compare, tune:
        each.add_argument(
            "--entity",
            metavar="COLUMN",
            help="the id of each row's person, if people have several rows",
        )
        each.add_argument(
            "--sample-weight", metavar="COLUMN", help="how much each row counts"
        )
        each.add_argument(
            "--picked",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="a filled sheet from `suggest`; give it once for each round",
        )
    for each in demo, train, predict, audit, suggest, compare, tune:
        each.add_argument("--overwrite", action="store_true", help="replace outputs")
    for each in commands.choices.values():
        each.add_argument(
            "--debug", action="store_true", help="show logs and tracebacks"
        )
    return parser


_FILES = {
    "model": "a .keras file that `train` wrote",
    "data": "a table (CSV, TSV, Excel, Parquet or a folder of Parquet parts), a folder "
    "of photos, or a .npy file of vectors",
}


def _add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def _add_names(parser: argparse.ArgumentParser, flag: str, purpose: str) -> None:
    # Extended, because a second --ignore must not let the first one's columns back in.
    parser.add_argument(
        flag, type=_names, action="extend", default=[], metavar="A,B", help=purpose
    )


def _add_unlabeled(parser: argparse.ArgumentParser) -> None:
    _add_names(parser, "--unlabeled", "labels that mean no label")


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label",
        metavar="COLUMN",
        help="empty in unlabeled rows; for photos, by default their subfolders",
    )
    _add_names(parser, "--ignore", "columns that no model may read")
    parser.add_argument(
        "--types",
        type=_types,
        action="extend",
        default=[],
        metavar="A=TYPE,B=TYPE",
        help="number, category or date, in place of what is inferred",
    )
    parser.add_argument(
        "--classes",
        type=_names,
        metavar="A,B",
        help="the labels that are classes, or all, where one such as -1 is in doubt",
    )
    _add_unlabeled(parser)
    parser.add_argument(
        "--positive", metavar="CLASS", help="default: the last of two, in sorted order"
    )
    parser.add_argument(
        "--class-weight",
        type=_class_weight,
        metavar="A=W,B=W",
        help="how much each class's rows count; or balanced",
    )
    parser.add_argument(
        "--epochs", type=int, metavar="N", help="stop after N at the latest"
    )
    _add_seed(parser)
    add = parser.add_argument_group("training on photos").add_argument
    add(
        "--backbone",
        metavar="PRESET",
        help="a KerasHub preset, a folder of weights or a .keras file; or none, to "
        "train from scratch; default: DINOv2-small",
    )
    add("--fine-tune", action="store_true", help="train the backbone too")
    add("--image-size", type=int, metavar="N", help="default: 112; from scratch, 32")


def _add_report(parser: argparse.ArgumentParser) -> None:
    _add_names(parser, "--groups", "the sensitive columns; default: the found groups")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a report")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading photos and vectors").add_argument
    add(
        "--table",
        type=Path,
        metavar="TABLE",
        help="their labels, groups and people. Its column `file` names each photo; "
        "vectors have a row each, in their order",
    )
    add("--bit-depth", type=int, metavar="N", help="the bits in use in 16-bit photos")
    add("--no-cache", action="store_true", help="keep no photo's vector on disk")
    add = parser.add_argument_group("reading tables").add_argument
    add("--names", type=_names, metavar="A,B", help="for a file that has no header")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row is a header, if its cells do not tell",
    )
    add("--separator", type=_separator, metavar="CHAR", help="or tab, or space")
    add(
        "--decimal",
        choices=".,",
        metavar="MARK",
        help="'.' or ',', where numbers such as 1,234 leave it open",
    )
    add(
        "--date-format",
        action="append",
        metavar="FORMAT",
        help="such as %%d/%%m/%%Y; may be given more than once",
    )
    add("--encoding", default="utf-8", metavar="NAME", help="default: utf-8")
    add("--sheet", metavar="NAME", help="of a workbook")
