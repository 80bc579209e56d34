"""What an audit is of: the model, the data and any found groups."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import NamedTuple

FOUND_GROUP = "found group"


class Shown(NamedTuple):
    """An example on a page: its cells, or its picture as a data URL."""

    text: str = ""
    image: str = ""
    name: str = ""


class FoundGroup(NamedTuple):
    """
    Attributes:
        traits: what set it apart in training, if inputs have columns.
        examples: typical ones, only if they were asked for.
    """

    name: str
    traits: Sequence[str]
    examples: Sequence[Shown] = ()


@dataclasses.dataclass
class Subject:
    """A report opens with those that are known. Any may be set before it is written.

    Attributes:
        label: the name of the labels.
        model_file, data: names, with no path.
        trained_with: the release of keras-sfrl.
        threshold: in words.
        balance: in words.
    """

    label: str | None = None
    model_file: str | None = None
    trained_with: str | None = None
    data: str | None = None
    threshold: str | None = None
    balance: str | None = None
    date: str = dataclasses.field(default_factory=lambda: str(datetime.date.today()))
