"""Run dieharder (Debian's package) on opreg's raw words, alone and interleaved across related streams.

    python -m tools.dieharder [--all] [STREAM ...]

It leaves out the tests that dieharder itself calls suspect or broken, and most lags of its longest test, unless --all
is given. About one result in a hundred is "weak" by chance; a "failed" one fails the run.
"""

import argparse
import collections
import contextlib
import itertools
import subprocess

import numpy as np

import opreg
from opreg.draws import RandomOp
from opreg.kernels.integers import Integers
from opreg.loading import loaded_registry

SEED, NEIGHBOURS, BLOCK = 2027, 256, 1 << 18
TESTS = [["-d", str(test)] for test in (*range(5), *range(8, 14), 15, 16, 17, 100, 101, 102, *range(204, 210))]
TUPLES = {200: range(1, 9), 201: range(2, 6), 202: range(2, 6), 203: (0, 1, 2, 3)}
TESTS += [["-d", str(test), "-n", str(n)] for test, sizes in TUPLES.items() for n in sizes]


def words(op, rng, streams, turn):
    """This turn's stretch of each stream, one word from each in turn."""
    length = BLOCK // streams
    region = np.s_[:, turn * length : (turn + 1) * length]
    return opreg.dispatch(op, 0, 2**32, size=(streams, 2**39), region=region, dtype="uint32", rng=rng).T


def across_keys(key, streams=NEIGHBOURS):
    return lambda turn: words("integers", key, streams, turn)


def across_ops():
    streams = sorted({spec.stream_name() for spec in loaded_registry().ops.values() if issubclass(spec, RandomOp)})
    ops = [opreg.register_op(type("Words", (Integers,), {"name": f"{s}_words", "stream": s})).name for s in streams]
    return lambda turn: np.hstack([words(op, SEED, 1, turn) for op in ops])


STREAMS = {
    "raw": lambda: across_keys(SEED, 1),
    "seeds": lambda: across_keys(opreg.Key(np.arange(NEIGHBOURS))),
    "calls": lambda: across_keys(opreg.Key(SEED).advance(np.arange(NEIGHBOURS))),
    "fold_in": lambda: across_keys(opreg.Key([opreg.Key(SEED).fold_in(i).seed for i in range(NEIGHBOURS)])),
    "ops": across_ops,
}


def results(test, blocks):
    command = ["dieharder", "-g", "200", *test]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    with contextlib.suppress(BrokenPipeError):
        for block in blocks:
            process.stdin.write(block.tobytes())
    rows = [[cell.strip() for cell in line.split("|")] for line in process.communicate()[0].decode().splitlines()]
    rows = [row for row in rows if row[-1] in ("PASSED", "WEAK", "FAILED")]
    if not rows:
        raise SystemExit(f"{' '.join(command)} gave no result")
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=list(STREAMS), help=", ".join(STREAMS))
    parser.add_argument("--all", action="store_true")
    options, failures = parser.parse_args(), 0
    for name in options.streams:
        blocks, verdicts = map(STREAMS[name](), itertools.count()), collections.Counter()
        for row in itertools.chain.from_iterable(
            results(test, blocks) for test in ([["-a"]] if options.all else TESTS)
        ):
            verdicts[row[-1]] += 1
            if row[-1] != "PASSED":
                print(name, *row, flush=True)
        print(name, dict(verdicts), flush=True)
        failures += verdicts["FAILED"]
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
