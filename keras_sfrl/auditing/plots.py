"""The plots with two axes, as images to embed in a page."""

import base64
import io
import textwrap
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_sfrl.auditing.intervals import Estimate
from keras_sfrl.auditing.terminal import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from keras_sfrl.auditing.result import Audit

MOST_PANELS = 12
_BLUE = "#1f5fa8"
# Okabe and Ito's colors, which color-blind readers can tell apart.
_COLORS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^vPX<>*h"


def calibration(audit: "Audit") -> str:
    """A panel for each of the largest groups."""
    curves, groups = audit.calibration, audit.counts.groups
    assert curves is not None
    labeled = audit.counts.actual.sum(axis=1)
    largest = np.argsort(-labeled, kind="stable")[:MOST_PANELS]
    shown = np.sort(largest[labeled[largest] > 0])
    across = min(len(shown), 4)
    down = -(-len(shown) // across)
    figure = _figure(2.2 * across + 0.6, 2.4 * down + 0.4)
    group_of = groups.get_indexer(curves.index)
    for place, group in enumerate(shown, 1):
        axes, curve = _axes(figure, down, across, place), curves[group_of == group]
        seen = Estimate(curve.observed, curve.observed_low, curve.observed_high)
        axes.plot([0, 100], [0, 100], "--", color="#888", linewidth=1)
        axes.errorbar(
            100 * curve.mean_score,
            100 * seen.value,
            _whiskers(seen),
            fmt="o",
            markersize=4,
            color=_BLUE,
            linewidth=1,
        )
        name = textwrap.fill(printable(audit.names[group]), 26, max_lines=2)
        axes.set_title(name, fontsize=9, parse_math=False)
        axes.set(xlim=(-3, 103), ylim=(-3, 103), aspect="equal")
    figure.supxlabel("The probability that the model gave (%)", fontsize=9)
    figure.supylabel("How often it came true (%)", fontsize=9)
    return _data_url(figure)


def trade_offs(
    accuracy: Mapping[str, Estimate], panels: Mapping[str, Mapping[str, Estimate]]
) -> str:
    """Each model's accuracy against each of the measures that title the `panels`."""
    figure = _figure(9.4, 3.1 * -(-len(panels) // 3) + 0.2)
    for place, (title, measure) in enumerate(panels.items(), 1):
        axes = _axes(figure, -(-(len(panels) + 1) // 3), 3, place)
        for number, (model, x) in enumerate(accuracy.items()):
            y, is_first = measure[model], number == 0
            axes.errorbar(
                [100 * x.value],
                [100 * y.value],
                _whiskers(y),
                _whiskers(x),
                fmt=_MARKERS[number],
                color=_COLORS[number % len(_COLORS)],
                markersize=9 if is_first else 6,
                elinewidth=1.4 if is_first else 0.5,
                zorder=3 if is_first else 2,
                label=model if place == 1 else None,
            )
        axes.set_xlabel("Accuracy (%)", fontsize=9)
        axes.set_title(title, fontsize=9)
    figure.legend(
        loc="lower right", bbox_to_anchor=(0.98, 0.08), frameon=False, fontsize=9
    )
    return _data_url(figure)


def balance_curve(curve: "pd.DataFrame", peer: str, figures: "pd.Series") -> str:
    """The odds gap against accuracy at each balance, beside a peer's `figures`."""
    figure, measures = _figure(5.6, 3.4), ["accuracy", "equalized_odds_sum"]
    axes, points = _axes(figure, 1, 1, 1), 100 * curve[measures].drop_duplicates()
    axes.plot(*points.to_numpy().T, "o-", color=_COLORS[0], label="each balance")
    axes.plot(*100 * figures[measures], "s", color=_BLUE, label=peer)
    for balance, point in points.dropna().iterrows():
        place = {"xytext": (6, -9), "textcoords": "offset points"}
        axes.annotate(f"{balance:g}", tuple(point), fontsize=8, **place)
    axes.margins(0.12)
    axes.set_xlabel("Accuracy (%)", fontsize=9)
    axes.set_ylabel("Odds gap", fontsize=9)
    axes.legend(frameon=False, fontsize=9)
    return _data_url(figure)


def _whiskers(estimate: Estimate) -> np.ndarray:
    value, low, high = np.reshape(estimate, (3, -1))
    return 100 * np.abs([value - low, high - value])


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # Takes half a second, and only pages need it.

    return Figure((width, height), layout="constrained")


def _axes(figure: "Figure", down: int, across: int, place: int) -> Any:
    axes = figure.add_subplot(down, across, place)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def _data_url(figure: "Figure") -> str:
    import matplotlib

    image = io.BytesIO()
    # The browser draws the text, and has glyphs that Matplotlib warns it lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "keras-sfrl"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
