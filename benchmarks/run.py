"""Measures nsgate on a real API server, beside kopf and beside the limit, and prints the results as Markdown."""

import argparse
import sys
import time
import traceback
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parent.parent / "tests"))

import admission
import decorating
import handling
import joining
import merging
import proxying
from chart import chart
from peers import install_kopf
from report import Report

ROWS = {
    "reviews": admission.reviews,
    "create": admission.create,
    "controller": handling.controller,
    "outside": handling.outside,
    "namespaces": joining.namespaces,
    "opt-in": joining.opt_in,
    "backfill": joining.backfill,
    "proxy": proxying.proxy,
    "merged": merging.merged,
    "decorator": decorating.decorator,
}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="ROW,...", default=",".join(ROWS), help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the counts, to 0.1 of them for example")
    parser.add_argument("--chart", metavar="FILE", type=Path, help="write an SVG of each ratio against its target")
    args = parser.parse_args()
    args.only = args.only.split(",")
    if unknown := [name for name in args.only if name not in ROWS]:
        parser.error(f'--only: there is no row "{unknown[0]}"; there are {", ".join(ROWS)}')
    if not 0 < args.scale <= 1:
        parser.error("--scale: must be above 0 and at most 1")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {args.chart.parent}")
    return args


def main():
    """A missed target is a result. Only a row that could not be measured fails the run."""
    args = arguments()
    report, failed = Report(args.scale, install_kopf()), False
    for name in args.only:
        started = time.monotonic()
        try:
            ROWS[name](report)
        except Exception as error:
            traceback.print_exc()
            report.note(f"**Not measured: {name}.** It stopped with {type(error).__name__}.")
            failed = True
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(report.markdown())
    if args.chart:
        args.chart.write_text(chart(report.rows))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
