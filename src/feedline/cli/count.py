"""`feedline count`: how many records there are."""

from argparse import Namespace

import feedline as fl
from feedline.cli.output import report
from feedline.inspection.sources import Found


def run(options: Namespace) -> None:
    found = Found.of(options.sources, options.split)
    count = len(fl.open(found.source, {"record": fl.Payload()}, split=found.split))
    report(options, {"files": len(found.paths), "records": count}, str(count))
