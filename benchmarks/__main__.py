"""Run the benchmarks, and print one Markdown table for each."""

import argparse
import json
import os
import platform
from importlib import import_module
from pathlib import Path

from .table import markdown

SUITES = ("fits", "passes", "startup", "functions", "files", "cluster", "explorer")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"some of: {', '.join(SUITES)}")
parser.add_argument("--quick", action="store_true", help="small sizes, to check that all runs")
parser.add_argument("--json", type=Path, help="also write the rows here, for docs/chart.py")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    found = {}
    for suite in arguments.suites or SUITES:
        found[suite] = import_module(f".{suite}", __package__).run(arguments.quick)
        print(f"\n## {suite}\n\n{markdown(found[suite])}", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(found, indent=1, default=bool))
