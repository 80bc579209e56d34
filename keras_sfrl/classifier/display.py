"""What a classifier prints while it trains."""

import sys
from collections.abc import Iterable, Sequence

import keras

from keras_sfrl.auditing.subject import FoundGroup
from keras_sfrl.auditing.terminal import paragraphs, printable


def bar_verbosity(verbose: int) -> int:
    """Keras's setting for a moving bar where one can move, and else for a last line."""
    can_move = sys.stdout.isatty() or "ipykernel" in sys.modules
    return 0 if not verbose else 1 if can_move else 2


def print_columns(notes: Sequence[dict[str, str]]) -> None:
    if not notes:
        return
    width = max(len("column"), *(len(note["column"]) for note in notes))
    for note in ({"column": "column", "type": "type", "note": ""}, *notes):
        line = f"{note['column']:{width}}  {note['type']:8}  {note['note']}"
        print(printable(line.rstrip()))


def print_classes(names: Sequence, counts: Iterable[int], positive: int | None) -> None:
    classes = (
        f"{count:,} “{name}”" + " (the positive class)" * (place == positive)
        for place, (name, count) in enumerate(zip(names, counts, strict=True))
    )
    print(printable(f"Labeled rows: {', '.join(classes)}"))


def print_found_groups(groups: Sequence[FoundGroup], summary: str) -> None:
    described = [f"{g.name}: {'; '.join(g.traits)}" for g in groups if g.traits]
    print(*paragraphs([summary]), *paragraphs(described, "- "), sep="\n")


class EpochBar(keras.callbacks.Callback):
    """One bar for the whole of training, which may stop early."""

    def __init__(self, verbose: int) -> None:
        super().__init__()
        self._verbosity = bar_verbosity(verbose)
        self._losses: list[float] = []

    def on_train_begin(self, logs: dict | None = None) -> None:
        self._bar = keras.utils.Progbar(
            self.params["epochs"],
            verbose=self._verbosity,
            stateful_metrics=["held_back_loss"],
            unit_name="epoch",
        )

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._losses.append(logs["val_loss"])
        self._show(finalize=False)

    def on_train_end(self, logs: dict | None = None) -> None:
        self._bar.target = len(self._losses)
        self._show(finalize=True)
        if self._verbosity:
            best = self._losses.index(min(self._losses)) + 1
            print(f"Kept epoch {best}, which did best on the held-back rows")

    def _show(self, finalize: bool) -> None:
        values = [("held_back_loss", min(self._losses))]
        self._bar.update(len(self._losses), values, finalize=finalize)
