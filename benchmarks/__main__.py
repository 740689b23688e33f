import argparse

from benchmarks import cases, overheads, samplers
from benchmarks.peers import PEERS

TABLES = ("headline", "wide", "overheads")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time opreg beside the installed peers.")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--only", default="", help="time the rows whose label holds this text")
    parser.add_argument("--peers", nargs="*", choices=[peer.name for peer in PEERS], help="default: all installed")
    parser.add_argument(
        "--frameworks",
        nargs="+",
        choices=("NumPy", "CuPy", "torch", "JAX"),
        default=("NumPy", "CuPy", "torch"),
        help="whose tensors opreg is timed with",
    )
    options = parser.parse_args()
    for table in options.tables:
        if table == "overheads":
            overheads.report(options.device)
        else:
            rows = [case for case in getattr(cases, table)(options.device) if options.only in case.label]
            samplers.report(rows, options.device, options.peers, options.frameworks)
        print()


main()
