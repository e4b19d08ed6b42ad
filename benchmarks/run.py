"""Measures nsgate on a real API server, compares it with other programs or with limits, and prints Markdown tables."""

import argparse
import sys
import time
import traceback
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parent.parent / "tests"))

import admission
import adopted
import disturbing
import exposure
import growing
import handling
import joining
import merging
import operating
import peers
import proxying
from chart import chart
from report import Report

# The benchmarks, by the name that --only takes. Each adds one or more rows to the report.
ROWS = {
    "writes": proxying.writes,
    "floods": proxying.floods,
    "pods": operating.pods,
    "label": operating.label,
    "merged": merging.merged,
    "restart": disturbing.restart,
    "crowding": disturbing.crowding,
    "footprint": adopted.footprint,
    "fleet": adopted.fleet,
    "tagged": proxying.tagged,
    "shards": operating.shards,
    "reviews": admission.reviews,
    "create": admission.create,
    "scopes": admission.scopes,
    "controller": handling.controller,
    "handlers": handling.writing,
    "outside": handling.outside,
    "opt-in": joining.opt_in,
    "backfill": joining.backfill,
    "scale": growing.scale,
    "audit": exposure.audit,
    "churn": exposure.churn,
}
QUICK = ("writes", "merged", "reviews", "create", "controller")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="ROW,...", default=",".join(ROWS), help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the counts, to 0.1 of them for example")
    parser.add_argument("--chart", metavar="FILE", type=Path, help="write an SVG of each ratio against its target")
    parser.add_argument("--quick", action="store_true", help=f"as --scale 0.1 --only {','.join(QUICK)}")
    args = parser.parse_args()
    if args.quick:
        args.scale, args.only = 0.1, ",".join(QUICK)
    args.only = args.only.split(",")
    if unknown := [name for name in args.only if name not in ROWS]:
        parser.error(f'--only: there is no row "{unknown[0]}"; there are {", ".join(ROWS)}')
    if not 0 < args.scale <= 1:
        parser.error("--scale: must be above 0 and at most 1")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {args.chart.parent}")
    return args


def main():
    """Runs the chosen benchmarks. Returns 1 if one of them raised an error; a missed target is not an error."""
    args = arguments()
    peer_versions = "no peer" if args.only == ["audit"] else peers.install()
    report = Report(args.scale, peer_versions)
    failed = False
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
