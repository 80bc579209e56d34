"""Runs a command quietly, and ends any failure with one line."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from keras_sfrl.cli.parser import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            if not options.debug:
                warnings.simplefilter("ignore")
                warnings.simplefilter("default", _ours())
                warnings.showwarning = lambda message, *_, **__: _say(
                    "warning", message
                )
            from keras_sfrl.cli import commands

            getattr(commands, options.command.replace("-", "_"))(options)
    except KeyboardInterrupt:
        _say("error", "Interrupted.")
        return 130
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        sys.stdout = None
        return 141
    except Exception as error:
        if options.debug:
            raise
        is_expected = isinstance(error, ValueError | OSError | FloatingPointError)
        _say("error", error if is_expected else f"{error!r}. --debug shows where.")
        return 1
    return 0


def _ours() -> type[Warning]:
    from keras_sfrl.frames.cells import DataWarning

    return DataWarning


def _say(kind: str, message: Any) -> None:
    from keras_sfrl.auditing.terminal import printable

    line = printable(" ".join(str(message).splitlines()))
    print(f"keras-sfrl: {kind}: {line}", file=sys.stderr)
