"""Stream a result far larger than the memory that it takes, check a part of it, and delete it.

python -m benchmarks.streaming [--gigabytes 10] [--folder FOLDER]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import opreg
from opreg.results import read_results

GENES = 2000
BYTES_PER_CELL = GENES * (4 + 8)
MODEL = f"""
version: 1
seed: 42
params: {{cells: 1000, genes: {GENES}, bcv: 0.4}}
steps:
  - {{id: base, op: gamma, alpha: 0.6, scale: 3.3, size: [genes]}}
  - {{id: mean, op: gamma, alpha: 1 / bcv**2, scale: base * bcv**2, size: [cells, genes]}}
  - {{id: counts, op: poisson, rate: mean}}
outputs: [mean, counts]
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--folder", help="where to write; the default, the temporary folder, may be held in memory")
    arguments = parser.parse_args()
    cells = int(-(-arguments.gigabytes * 1e9 // BYTES_PER_CELL))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        model, store = Path(folder, "model.yaml"), Path(folder, "result.zarr")
        model.write_text(MODEL)
        command = ["run", model, "--set", f"cells={cells}", "--chunk", "cells", "--out", store]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "opreg", *command], check=True)
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        on_disk = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

        last = slice(max(cells - 1234, 0), cells)
        for name, part in opreg.load_pipeline(model).split("cells", {"cells": cells}).compute(last).items():
            np.testing.assert_array_equal(read_results(store).outputs[name].read(last), part, strict=True)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{cells * BYTES_PER_CELL / 1e9:.2f} GB of results, {on_disk / 1e9:.2f} GB on disk")
    print(f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU) on {opreg.get_num_threads()} threads")
    print(f"peak resident memory {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
