"""The numbers that a seed gives are a stored format. `python -m tests.test_golden` prints golden.json anew."""

import hashlib
import json
import platform
from pathlib import Path

import numpy as np
import pytest

import opreg
from tests.helpers import FLOATS, ROOT, draw, host, python
from tests.records import RECORDS
from tests.row_records import ROW_RECORDS, logits

CASES = [f"{op} {dtype}" for op, record in RECORDS.items() for dtype in (*FLOATS, *["int64"] * record.discrete)]
CASES += ["gamma float32 log", "gamma float64 log"]
CASES += [f"rows: {name}" for name, record in ROW_RECORDS.items() if record.exact]
CASES += ["rows: hard float64", "rows: weights", "rows: permutation"]
PIPELINES = {
    "configs/quickstart.yaml": {"weeks": 1000},
    "configs/epidemic.yaml": {"replicates": 300},
    "configs/single_cell.yaml": {"cells": 70, "genes": 300},
    "tests/arithmetic.yaml": {},
}
CASES += PIPELINES
KEY = opreg.Key(0x0123456789ABCDEF).advance(2**33 + 5)


def row_results(device, name):
    if name == "permutation":
        return [draw(device, name, n=n, region=np.s_[-5000:], rng=KEY) for n in (7, 128, 1000, 100_003, 10**10)]
    rows = [
        logits(shape, "float64" if "float64" in name else "float32") for shape in ((301, 7), (40, 100), (5, 70_001))
    ]
    if name == "weights":
        kinds = [{"num_samples": 300}, {"num_samples": 5, "replacement": False}]
        return [draw(device, "multinomial", options, probs=x * x, rng=KEY) for x in rows for options in kinds]
    record = ROW_RECORDS[name.removesuffix(" float64")]
    return [draw(device, record.op, record.call_with(x), rng=KEY) for x in rows]


def digest(device, case):
    if case in PIPELINES:
        results = map(host, opreg.load_pipeline(ROOT / case).run(params=PIPELINES[case], device=device).values())
    else:
        results = row_results(device, case.removeprefix("rows: ")) if case.startswith("rows") else draws(device, case)
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()[:32]


def draws(device, case):
    op, dtype, *log = case.split()
    record, options = RECORDS[op], {"dtype": dtype, "rng": KEY, **dict.fromkeys(log, True)}
    results = [
        draw(device, op, record.tensors(200_003), **options),
        draw(device, op, record.typical, size=200_003, **options),
    ]
    if dtype in ("int64", "float64") and not log:
        results += [draw(device, op, arguments, size=10_000, **options) for arguments in record.laws]
    return results


def derived_seeds():
    return {
        "fold_in integer": KEY.fold_in(7).seed,
        "fold_in text": KEY.fold_in("größe").seed,
        "spawn": opreg.Generator(3).spawn(2)[1].seed,
        "child process": opreg.Generator(3)._child_seed(1),
    }


@pytest.fixture(scope="module")
def golden():
    return json.loads(Path(__file__).with_name("golden.json").read_text())[str(opreg.STREAM_VERSION)]


@pytest.mark.parametrize("case", CASES)
def test_digest(device, golden, case):
    assert digest(device, case) == golden[case]


def test_derived_seeds(golden):
    assert derived_seeds() == golden["seeds"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
@pytest.mark.parametrize("case", ["normal float16", "gamma float32", "binomial int64", "rows: tokens", "rows: hard"])
def test_digest_with_avx2_only(golden, case):
    code = f"from tests.test_golden import digest; print(digest('cpu', {case!r}))"
    assert python(code, NUMBA_CPU_NAME="haswell") == golden[case]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_a_processor_with_no_fma_or_f16c(golden):
    code = "import opreg, pytest; from tests.test_golden import digest; print(digest('cpu', 'normal float32'))\n"
    code += "pytest.raises(opreg.KernelNotFound, opreg.normal, dtype='float16').match('F16C')"
    assert python(code, NUMBA_CPU_NAME="x86-64") == golden["normal float32"]


if __name__ == "__main__":
    digests = {case: digest("cpu", case) for case in CASES}
    print(json.dumps({opreg.STREAM_VERSION: {**digests, "seeds": derived_seeds()}}, indent=2))
