"""The entry point of the command: arguments, and errors as messages and exit codes."""

import argparse
import sys
from collections.abc import Sequence

from feedline import __version__
from feedline.core.errors import ArgumentError, Error, printable

_BAD_DATA, _BAD_USAGE, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="feedline", description="Training batches from TFRecord files, without TensorFlow."
    )
    parser.add_argument("--version", action="version", version=f"feedline {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "train a tiny model on made-up data, or stream your own files"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "files", nargs="*", metavar="FILES", help="paths, folders, patterns or name@N"
    )
    options = parser.parse_args(arguments)
    try:
        from feedline.cli.demo import run_demo  # It loads Numba, which --help does not need.

        run_demo(options.files)
    except Error as error:
        print(f"feedline: {printable(error)}", file=sys.stderr)
        return _BAD_USAGE if isinstance(error, ArgumentError) else _BAD_DATA
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
