"""What every row op promises, whatever it computes."""

import jax
import numpy as np
import pytest
import torch

import opreg
from tests.helpers import assert_same_bits, draw, host, on, python
from tests.row_records import ROW_RECORDS, logits

each_record = pytest.mark.parametrize("record", ROW_RECORDS.values(), ids=ROW_RECORDS)
BATCHED = [name for name, record in ROW_RECORDS.items() if record.random and record.op != "shuffle_grad"]
each_batched = pytest.mark.parametrize("record", [ROW_RECORDS[name] for name in BATCHED], ids=BATCHED)


def call(record, rows, **options):
    return opreg.dispatch(record.op, **{**record.call_with(rows), **options})


@each_record
def test_every_framework_agrees(device, record):
    rows = logits((40, 100))
    expected = host(call(record, on(device, rows)))
    from_torch = call(record, torch.as_tensor(rows, device=device))
    from_jax = call(record, jax.device_put(rows, jax.devices("gpu" if device == "cuda" else "cpu")[0]))
    assert isinstance(from_torch, torch.Tensor)
    assert isinstance(from_jax, jax.Array)
    assert_same_bits(from_torch.cpu().numpy(), expected)
    np.testing.assert_array_equal(from_jax, expected)


@each_record
@pytest.mark.parametrize("shape", [(4001, 601), (5, 400_001)])
def test_the_number_of_threads_changes_nothing(threads, record, shape):
    rows = logits(shape)
    threads(1)
    alone = call(record, rows)
    threads(3)
    assert_same_bits(call(record, rows), alone)


@each_record
@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(70_001, 7), (3001, 100), (5003, 1001), (300, 20_000), (2, 1_000_003)], ids=str)
def test_the_devices_agree(record, shape):
    arguments = record.call_with(logits(shape))
    on_gpu, on_cpu = (draw(device, record.op, arguments) for device in ("cuda", "cpu"))
    if record.exact:
        assert_same_bits(on_gpu, on_cpu)
    else:
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=2e-5, atol=2e-6 * np.abs(on_cpu).max())


@each_batched
def test_a_generator_advances_by_one_call(record):
    rows, generator = logits((40, 100)), opreg.Generator(3)
    for calls in range(2):
        rng = generator.key() if record.op.endswith("grad") else generator
        assert_same_bits(call(record, rows, rng=rng), call(record, rows, rng=opreg.Key(3).advance(calls)))


@pytest.mark.parametrize("name", ["hard", "one draw", "many draws", "distinct draws", "tokens"])
def test_the_dtype_of_the_logits_has_no_part_in_a_draw(device, name):
    record, whole = ROW_RECORDS[name], logits((40, 100), "int8")
    options = {"dtype": "float32"} if name == "hard" else {}
    expected = call(record, on(device, whole.astype("float32")), **options)
    for dtype in ("bfloat16", "float64", "int64"):
        assert_same_bits(
            call(record, on(device, whole.astype(opreg.dtypes.as_dtype(dtype).numpy)), **options), expected
        )
    assert_same_bits(call(record, whole.tolist(), device=device), expected)


@pytest.mark.parametrize("op", ["gumbel_softmax_grad", "shuffle_grad"])
@pytest.mark.parametrize("rng", [None, opreg.Generator(1)])
def test_a_gradient_refuses_a_state_that_has_moved_on(op, rng):
    call(ROW_RECORDS[op], logits((40, 100)))
    with pytest.raises(opreg.SpecError, match="Key or the seed of the forward call"):
        call(ROW_RECORDS[op], logits((40, 100)), rng=rng)


def test_every_loop_is_vectorised(tmp_path):
    """LLVM prints a remark for each loop that it was asked to vectorise, and could not."""
    code = """
import os, numpy as np, opreg
os.dup2(1, 2)
rows = np.ones((40, 600), "float16")
opreg.multinomial(probs=rows, num_samples=5, replacement=False)
opreg.multinomial(probs=rows, num_samples=600, replacement=False)
opreg.sample_logits(rows[:, ::2])
opreg.gumbel_softmax(rows, hard=True, axis=0)
opreg.shuffle(rows.astype(complex), axis=1)
opreg.multinomial_counts(5, [1.0])
opreg.gumbel_softmax(np.ones((9, 20, 11), "f4"), np.linspace(0.5, 1, 11), axis=1, dtype="float32")
opreg.dirichlet(np.ones((9, 1, 3), "f4"), size=(9, 20), rng=opreg.Key(range(9)))
opreg.segment_softmax(rows[0], ptr=[0, 600])
opreg.segment_softmax(rows.ravel(), index=np.arange(rows.size) % 2)
opreg.segment_softmax_grad(rows[:, :3], rows[:, :3], index=np.arange(40) % 2)
opreg.segment_softmax_grad(rows[:, :9], rows[:, :9], index=np.arange(40) % 2)
opreg.segment_softmax(rows[:, :2], ptr=[0, 40])
"""
    assert python(code, OPREG_CACHE_DIR=str(tmp_path)) == ""


def test_row_ops_are_pipeline_steps(tmp_path):
    (tmp_path / "tokens.yaml").write_text("""
version: 1
seed: 5
steps:
  - {id: scores, op: normal, size: [40, 100]}
  - {id: tokens, op: sample_logits, logits: scores, top_k: 3}
  - {id: chances, op: softmax, x: scores}
  - {id: picks, op: multinomial, probs: chances, num_samples: 2}
  - {id: order, op: permutation, n: 1e2}
""")
    run, key = opreg.load_pipeline(tmp_path / "tokens.yaml").run(), opreg.Key(5)
    assert_same_bits(run["tokens"], opreg.sample_logits(run["scores"], top_k=3, rng=key.fold_in("tokens")))
    assert_same_bits(run["picks"], opreg.multinomial(probs=run["chances"], num_samples=2, rng=key.fold_in("picks")))
    assert_same_bits(run["order"], opreg.permutation(100, rng=key.fold_in("order")))
