"""The commands, their options and their help. This imports nothing slow."""

import argparse
from typing import Any, NoReturn

from feedline import __version__
from feedline.core.errors import without_secrets


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_secrets(message))


def new_parser() -> argparse.ArgumentParser:
    """Return the parser. `command` names the module of `feedline.cli` that does the work."""
    parser = _Parser(
        prog="feedline",
        description="See, check and time TFRecord data, with no schema and no TensorFlow.",
        epilog=_examples("inspect data/", "verify 's3://bucket/train-*'", "inspect --help")
        + "\n\nThe exit code is 0 for success, 1 for bad data and 2 for bad usage.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"feedline {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, summary: str, *examples: str, sources: bool = True) -> Any:
        own = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_examples(*(f"{name} {example}".strip() for example in examples)),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if sources:
            own.add_argument(
                "sources",
                nargs="+",
                metavar="SOURCE",
                help="a path, URL, folder, pattern or name@N",
            )
            own.add_argument(
                "--split", help="of a TFDS folder, such as 'train[:10%%]' (default: all)"
            )
        if name in ("inspect", "head", "preview", "verify", "bench", "convert"):
            own.add_argument(
                "--message",
                metavar="TYPE",
                help="of records that are no Examples: a class such as frame_pb2.Frame, one in a "
                "descriptor set such as frame.pb:Frame, or example_list",
            )
        if name != "demo":
            own.add_argument("--json", action="store_true", help="print JSON")
        return own.add_argument

    option = command(
        "inspect", "show the files, their keys, and fields to paste", "data/", "data/ --all --json"
    )
    option("--all", action="store_true", help="read every record, not a sample")

    option = command(
        "head", "print the first records", "data/ -n 2", "data/ -n 100 --json | jq .label"
    )
    option("-n", type=_positive, default=3, help="how many (default: 3)")

    command("count", "count the records", "'data/train-*'")

    option = command("preview", "draw a contact sheet of pictures and sounds", "data/ -o sheet.png")
    option("-o", "--output", default="preview.png", help="a PNG file (default: preview.png)")
    option("-n", type=_positive, default=18, help="how many records (default: 18)")
    option("--force", action="store_true", help="replace the output if it exists")

    option = command(
        "verify", "check every checksum, and list each fault", "data/", "data/ --pictures"
    )
    option("--messages", action="store_true", help="also parse every Example and tensor")
    option("--pictures", action="store_true", help="also decode every picture, video and sound")

    option = command("index", "index the files ahead of time", "data/ --to /shared/indexes")
    option("--to", metavar="PLACE", help="a folder or URL to pass to open(index=)")
    option("--steps", action="store_true", help="also index inside large sequences")

    option = command("cache", "show or clear the cache", "", "clear", sources=False)
    option("action", nargs="?", choices=["show", "clear"], default="show")

    option = command(
        "compile",
        "compile every kernel ahead of time, as in an image's build",
        "",
        "--processor this",
        "--check",
        sources=False,
    )
    option(
        "--processor",
        action="append",
        metavar="NAME",
        help="avx2 or avx512 on x86-64, armv8 on Linux for Arm, or this for this very model; may "
        "be repeated (default: all but this)",
    )
    option("--check", action="store_true", help="only say whether they are compiled for here")

    option = command("bench", "time a loader on the files", "data/ --batch-size 64")
    option("--batch-size", type=_positive, help="default: up to 256, by size")
    option("--threads", type=_positive, help="default: the cores, up to 16")
    option("--seconds", type=_positive, default=3, help="how long to run (default: 3)")

    option = command(
        "convert",
        "reshard, recompress or shuffle; to and from other formats",
        "data/ -o new/train --shards 64 --shuffle",
        "data/ -o new/train.array_record --shards 8",
        "data/ -o table.parquet",
        "photos/ --from pictures -o new/train",
        "downloads/ --from mnist -o mnist/",
    )
    option("-o", "--output", required=True, help="a file, name@N or name.parquet; or else a folder")
    formats = ["tfrecord", "arrayrecord", "parquet", "tfds-parquet", "pictures", "mnist", "mnist-m"]
    option(
        "--from",
        dest="format",
        choices=formats,
        metavar="FORMAT",
        help=f"{', '.join(formats)} (default: by suffix)",
    )
    option(
        "--to",
        choices=["tfrecord", "arrayrecord", "parquet"],
        metavar="FORMAT",
        help="tfrecord, arrayrecord, parquet (default: by suffix)",
    )
    option("--shards", type=_positive, help="how many files to deal the records to")
    option(
        "--compression",
        choices=["none", "gzip", "zlib", "zstd", "brotli", "snappy"],
        metavar="NAME",
        help="gzip or zlib; for ArrayRecord zstd (default), brotli, snappy or none",
    )
    option("--shuffle", action="store_true", help="write the records in a random order")
    option("--seed", type=int, default=0, help="of the shuffle (default: 0)")
    option("--force", action="store_true", help="replace outputs that exist")

    option = command(
        "demo", "train a tiny model, or stream your own files", "", "data/", sources=False
    )
    option("sources", nargs="*", metavar="SOURCE", help="a path, URL, folder, pattern or name@N")
    return parser


def _examples(*lines: str) -> str:
    return "examples:" + "".join(f"\n  feedline {line}" for line in lines)


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 62:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
