"""Trains every model on every task, and rewrites the tables of docs/results.md.

python -m benchmarks.results --compas FILE --law FILE --bank FILE --faces FOLDER FILE

Each run is kept under --records, so the command resumes, and several can share it.
The tables of any part that has no records stay as they are.
"""

import argparse
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import faces, image_tasks, picking, report, table_tasks, tuned
from keras_sfrl.backends import backend
from keras_sfrl.comparison import names
from keras_sfrl.files import write_text
from keras_sfrl.tables.schema import UnknownCellsWarning
from recipes import fashion

PARTS = ("faces", "picking", "balance", "tables", "images", "flipped", "labels")
# These run only if named, and the page has no tables of them.
FURTHER = ("image picking", "noisy pool", "wrong images", "trained faces", "tuning")
LABEL_COUNTS = (100, 300, 7815)  # The last is the paper's 16% of Adult.
CURVES = (names.OURS, names.SIMCLR, names.LABELED_ONLY, names.LOGISTIC, names.BOOSTING)


def runs(args: argparse.Namespace) -> Iterator[tuple[str, str, int, Callable]]:
    """The part, task and seed of each, and the function that gives its records."""
    sources = {name: getattr(args, name) for name in table_tasks.TASKS}
    for seed in range(args.seed, args.seed + 10):
        for name in filter(sources.get, sources):
            run = functools.partial(table_tasks.run, name, sources[name], seed)
            yield "tables", name, seed, run
            yield "balance", name, seed, functools.partial(run, [names.LOGISTIC])
            if seed < args.seed + 5:
                flipped = functools.partial(run, table_tasks.RIVALS, flipped=0.1)
                yield "flipped", name, seed, flipped
                task = functools.partial(picking.table, name, sources[name], seed)
                yield "picking", name, seed, _on(picking.run, task, seed)
                if seed == args.seed:
                    yield "tuning", name, seed, _on(tuned.run, task, seed)
        for label in (*faces.LABELS, faces.SAFETY, *faces.OTHERS) if args.faces else ():
            if seed < args.seed + (2 if label in faces.OTHERS else 5):
                yield "faces", label, seed, _of_faces(faces.run, args, label, seed)
            task = _of_faces(picking.face, args, label, seed)
            if seed < args.seed + 3 and label in faces.LABELS:
                yield "picking", label, seed, _on(picking.run, task, seed)
            if seed == args.seed and label in faces.LABELS:
                yield "tuning", label, seed, _on(tuned.run, task, seed)
            if seed == args.seed and label in faces.LABELS[:3]:
                run = functools.partial(faces.trained, *args.faces, label, seed)
                yield "trained faces", label, seed, run
        for count in LABEL_COUNTS if seed < args.seed + 5 else ():
            run = functools.partial(table_tasks.run, "adult", "", seed, CURVES, count)
            yield "labels", str(count), seed, run
        for name in fashion.TASKS if seed < args.seed + 3 else ():
            task = name, args.folder, seed
            yield "images", name, seed, functools.partial(image_tasks.run, *task)
            picked = functools.partial(image_tasks.picked, *task)
            yield "image picking", name, seed, picked
            if seed == args.seed:
                wrong = functools.partial(image_tasks.wrong_labels, *task)
                yield "wrong images", name, seed, wrong
            if name == "turned":
                noisy = functools.partial(image_tasks.noisy_pool, *task)
                yield "noisy pool", name, seed, noisy


def _on(run: Callable, make_task: Callable, seed: int) -> Callable:
    return lambda: run(make_task(), seed)


def _of_faces(run: Callable, args: argparse.Namespace, *task: object) -> Callable:
    return lambda: run(*faces.embedded(*args.faces), *task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    table_tasks.add_sources(parser)
    fashion.add_source(parser)
    parser.add_argument(
        "--faces",
        type=Path,
        nargs=2,
        metavar=("FOLDER", "FILE"),
        help="of CelebA's images, and its list_attr_celeba.txt; left out if not given",
    )
    parser.add_argument("--parts", nargs="*", choices=PARTS + FURTHER, default=PARTS)
    parser.add_argument("--seed", type=int, default=0, help="use 100 up to develop")
    parser.add_argument("--records", type=Path, default=Path("results/records"))
    args = parser.parse_args()

    warnings.simplefilter("ignore", UnknownCellsWarning)
    for part, task, seed, run in runs(args):
        path = args.records / f"{part}-{task}-{seed}.json"
        if part in args.parts and not path.exists():
            with backend.many_models():
                records = [record | {"part": part, "task": task} for record in run()]
            write_text(json.dumps(records), path, overwrite=True)
            print(path, flush=True)
    if args.seed == 0:
        report.write(args.records)


if __name__ == "__main__":
    main()
