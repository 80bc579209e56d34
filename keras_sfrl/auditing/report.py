"""Reports as one HTML page that needs no other file, and as JSON."""

import abc
import functools
import html
import json
import os
import re
from typing import Any

import jinja2
import pandas as pd

from keras_sfrl import __version__
from keras_sfrl.auditing import plots, terminal, wording
from keras_sfrl.files import write_text


class Report(abc.ABC):
    """What an audit and a comparison have in common."""

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def page(self) -> str:
        """The HTML."""

    def to_html(
        self, path: str | os.PathLike | None = None, *, overwrite: bool = False
    ) -> str:
        """Returns the report as a self-contained page, and writes it to any `path`."""
        return _written(self.page(), path, overwrite)

    def to_json(
        self, path: str | os.PathLike | None = None, *, overwrite: bool = False
    ) -> str:
        """Returns `to_dict()` as JSON, and writes it to any `path`."""
        text = json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False)
        return _written(text + "\n", path, overwrite)

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's stay apart.
        style = "width: 100%; height: 44rem; border: 0; resize: vertical"
        page = html.escape(self.page())
        return f'<iframe sandbox style="{style}" srcdoc="{page}"></iframe>'


def records(table: pd.DataFrame | None) -> list[dict] | None:
    """Its rows, ready for JSON."""
    if table is None:
        return None
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _written(text: str, path: str | os.PathLike | None, overwrite: bool) -> str:
    if path is not None:
        write_text(text, path, overwrite)
    return text


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_sfrl"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        wording=wording, plots=plots, is_shown=terminal.is_shown, version=__version__
    )
    templates.filters["markdown"] = _as_markdown
    return templates


def _as_markdown(value: Any) -> str:
    """One line that Markdown shows as it is, with no link, tag or column in it."""
    line = terminal.printable(" ".join(str(value).split()))
    return re.sub(r"[\\`*\[\]<&|~$#]|\b_|_\b|:(?=//)", r"\\\g<0>", line)
