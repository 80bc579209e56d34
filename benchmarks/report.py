"""Turns the records of `benchmarks.results` into the tables and plot of the docs."""

import itertools
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import faces, picking, table_tasks
from keras_sfrl.auditing import wording
from keras_sfrl.auditing.intervals import Estimate
from keras_sfrl.comparison import names
from keras_sfrl.comparison.result import Comparison, mean_over_splits
from keras_sfrl.comparison.splits import overlap

PAGE = Path(__file__).parent.parent / "docs" / "results.md"
WORST, GAP = "worst_group_accuracy", "equalized_odds_sum"
TITLES = {"compas": "COMPAS", names.OURS: names.OURS, faces.BALANCED: "`balance=0.01`"}
OVERLAP = overlap(has_audit_table=False)


def shown(estimate: Estimate, sign: str = "") -> str:
    value, low, high = (f"{100 * part:{sign}.1f}" for part in estimate)
    return f"{value} ({low}, {high})"


def markdown(corner: str, rows: Iterable[str], columns: dict[str, Callable]) -> str:
    lines = [[corner, *(TITLES.get(c, c[0].upper() + c[1:]) for c in columns)]]
    lines.append(["---"] * len(lines[0]))
    lines += [[row, *(cell(row) for cell in columns.values())] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def comparisons(records: pd.DataFrame) -> dict[str, Comparison]:
    records = records.astype({"matched": bool})
    return {
        task: Comparison(records[records.task == task], OVERLAP, None, 2, ())
        for task in table_tasks.TASKS
        if task in set(records.task)
    }


def by_task(
    found: dict[str, Comparison], corner: str, rows: list, cell: Callable
) -> str:
    columns = {task: lambda row, c=c: cell(c, row) for task, c in found.items()}
    return markdown(corner, rows, columns)


def against_the_best(found: dict[str, Comparison]) -> str:
    rows: dict[str, Callable[[Comparison], str]] = {
        "the best peer": lambda c: c.best_peer,
        "our worst-group accuracy": lambda c: shown(c.mean(names.OURS, WORST)),
        "less the best peer's": lambda c: shown(c.difference(c.best_peer, WORST), "+"),
        "our odds gap": lambda c: shown(c.mean(names.OURS, GAP)),
        "less that peer's": lambda c: shown(c.difference(c.best_peer, GAP), "+"),
        "less the matched peer's": lambda c: shown(
            c.difference(names.MATCHED, GAP), "+"
        ),
    }
    return by_task(found, "", list(rows), lambda c, row: rows[row](c))


def table_blocks(records: pd.DataFrame) -> dict[str, str]:
    found = comparisons(records)
    context = "accuracy", "true_positive_rate", WORST, GAP

    def means(c: Comparison, model: str) -> str:
        return " / ".join(f"{100 * c.mean(model, m).value:.1f}" for m in context)

    def added(c: Comparison, model: str) -> str:
        return shown(c.difference(model, WORST), "+")

    models = [names.OURS, table_tasks.PAPER, *names.PEERS, names.MATCHED]
    models += [names.ALL_LABELS, names.GIVEN_GROUPS]
    ablations = [names.SIMCLR, *table_tasks.ABLATIONS]
    return {
        "best": against_the_best(found),
        "tables": by_task(found, "model", models, means),
        "table ablation": by_task(found, "ours less", ablations, added),
    }


def image_blocks(records: pd.DataFrame) -> dict[str, str]:
    runs = records.set_index(["task", "model", "seed"]).sort_index()
    tasks = records.task.unique()

    def means(task: str, model: str) -> str:
        if (task, model) not in runs.index:
            return ""
        own = runs.loc[task, model]
        minority = shown(
            Estimate._make(np.clip(mean_over_splits(own.minority, 0), 0, 1))
        )
        return f"{minority}; {100 * own.majority.mean():.1f}"

    def added(task: str, model: str) -> str:
        paired = runs.minority[task, names.OURS] - runs.minority[task, model]
        return shown(mean_over_splits(paired, 0), "+")

    def block(corner: str, rows: list[str], cell: Callable) -> str:
        return markdown(corner, rows, {t: lambda r, t=t: cell(t, r) for t in tasks})

    others = [names.LABELED_ONLY, names.SIMCLR, table_tasks.PAPER]
    return {
        "images": block("model", [*records.model.unique()], means),
        "image ablation": block("ours less", others, added),
    }


def _means(rows: pd.DataFrame, metrics: Iterable[str]) -> str:
    return " / ".join(f"{100 * rows[metric].mean():.1f}" for metric in metrics)


def face_blocks(records: pd.DataFrame) -> dict[str, str]:
    tasks = {label: [label] for label in faces.LABELS}
    tasks |= {"**mean of those five**": faces.LABELS, faces.SAFETY: [faces.SAFETY]}
    tasks["six other labels"] = faces.OTHERS

    def of(task: str, model: str) -> pd.DataFrame:
        return records[records.task.isin(tasks[task]) & (records.model == model)]

    def paired(metric: str, model: str, other: str) -> str:
        own, theirs = (
            of("**mean of those five**", each).groupby("seed")[metric].mean()
            for each in (model, other)
        )
        return shown(mean_over_splits(own - theirs, overlap=1 / 2), "+")

    measures = "accuracy", WORST, "worst_cell_accuracy", GAP
    models = faces.PROBE, faces.MATCHED, faces.OURS, faces.BALANCED
    columns = {m: lambda task, m=m: _means(of(task, m), measures) for m in models}
    columns["gap with no groups"] = lambda t: _means(of(t, faces.OURS), ["found_gap"])
    pairs = {
        f"{own} less {other}": (own, other)
        for own, other in itertools.product(models[2:], models[:2])
    }
    differences = {
        wording.title(m): lambda row, m=m: paired(m, *pairs[row])
        for m in (measures[0], "true_positive_rate", *measures[1:])
    }
    return {
        "faces": markdown("label", tasks, columns),
        "face differences": markdown("", pairs, differences),
    }


def balance_blocks(records: pd.DataFrame) -> dict[str, str]:
    def means(c: Comparison, model: str) -> str:
        metrics = "accuracy", WORST, GAP
        return " / ".join(f"{100 * c.mean(model, m).value:.1f}" for m in metrics)

    models = [names.MATCHED, names.OURS, names.BALANCED]
    return {"balance": by_task(comparisons(records), "model", models, means)}


def picking_blocks(records: pd.DataFrame) -> dict[str, str]:
    tasks = {name: [name] for name in table_tasks.TASKS}
    tasks |= {
        "mean of the tables": table_tasks.TASKS,
        "mean of the faces": faces.LABELS,
    }
    runs = records.assign(row=records.model + ", " + records.way)

    def cell(task: str, row: str) -> str:
        own = runs[runs.task.isin(tasks[task]) & (runs.row == row)]
        return "" if own.empty else _means(own, (WORST, GAP))

    columns = {task: lambda row, task=task: cell(task, row) for task in tasks}
    rows = [f"{model}, {way}" for model, ways in picking.WAYS.items() for way in ways]
    return {"picking": markdown("labels", rows, columns)}


def plot_labels(records: pd.DataFrame, adult: pd.DataFrame) -> Figure:
    alike = adult[adult.seed.isin(records.seed) & adult.model.isin(records.model)]
    usual = table_tasks.TASKS["adult"].labeled
    runs = pd.concat([records, alike.assign(task=usual)]).astype({"task": int})
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    curves = runs[
        ~runs.matched.astype(bool)
        & runs.balance.isna()
        & (runs.model != names.BALANCED)
    ].groupby("model", sort=False)
    for place, (model, own) in enumerate(curves):
        points = {
            n: mean_over_splits(v, OVERLAP) for n, v in own.groupby("task")[WORST]
        }
        value, low, _ = 100 * np.array(list(points.values())).T
        counts = np.array(list(points)) * 1.04 ** (place - 2)  # Apart, to be legible.
        axes.errorbar(
            counts, value, value - low, marker="o", elinewidth=0.7, label=model
        )
    axes.set(xscale="log", xlabel="labeled rows", ylabel="worst-group accuracy, %")
    axes.set_xticks(list(points), [f"{n:,}" for n in points])
    axes.legend(frameon=False)
    return figure


def write(folder: Path) -> None:
    """From the reported seeds, 0 to 9."""
    records = pd.DataFrame(
        record
        for path in sorted(folder.glob("*-?.json"))
        for record in json.loads(path.read_bytes())
    )
    parts = {
        part: rows.dropna(axis=1, how="all") for part, rows in records.groupby("part")
    }
    makers = {
        "faces": face_blocks,
        "picking": picking_blocks,
        "balance": balance_blocks,
        "tables": table_blocks,
        "images": image_blocks,
        "flipped": lambda rows: {"flipped": against_the_best(comparisons(rows))},
    }
    blocks = {}
    for part in makers.keys() & parts.keys():
        blocks |= makers[part](parts[part])
    page = PAGE.read_text("utf-8")
    for name, block in blocks.items():
        marked = rf"(?<=<!-- {name} -->\n\n)(\|.*\n)+"
        page = re.sub(marked, lambda _, block=block: block + "\n", page)
    PAGE.write_text(page, "utf-8")
    if {"tables", "labels"} <= parts.keys():
        adult = parts["tables"][parts["tables"].task == "adult"]
        plot_labels(parts["labels"], adult).savefig(
            PAGE.with_name("labels.png"), dpi=110
        )
