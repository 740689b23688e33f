import argparse
import re

from benchmarks import cases, grid, overheads, pipelines, rows, sparse, table, timing, training
from benchmarks.peers import PEERS

CASES = {
    "samplers": cases.headline,
    "wide": cases.wide,
    "rows": rows.headline,
    "widths": rows.widths,
    "sparse": sparse.headline,
    "graphs": sparse.graphs,
    "training": training.headline,
    "grid": grid.cases,
}
REPORTS = {"pipelines": pipelines.report, "ways": grid.report_ways, "overheads": overheads.report}
TABLES = (*CASES, *REPORTS)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time opreg beside the installed peers.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--only", default="", help="time the rows whose label matches this regular expression")
    parser.add_argument("--peers", nargs="*", choices=[peer.name for peer in PEERS], help="default: all installed")
    parser.add_argument(
        "--frameworks",
        nargs="+",
        choices=("NumPy", "CuPy", "torch", "JAX"),
        help="whose tensors opreg is timed with; by default all but JAX, or for training torch and JAX",
    )
    parser.add_argument("--quick", action="store_true", help="5 short rounds for each row in place of 11")
    options = parser.parse_args()
    if options.quick:
        timing.hurry()
    for name in options.tables:
        if name in REPORTS:
            REPORTS[name](options.device)
        else:
            chosen = [case for case in CASES[name](options.device) if re.search(options.only, case.label)]
            frameworks = ("torch", "JAX") if name == "training" else ("NumPy", "CuPy", "torch")
            table.report(chosen, options.device, options.peers, options.frameworks or frameworks)
        print()


main()
