import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opreg
from tests.helpers import assert_same_bits, host, numpy_dtype, on
from tests.row_records import logits
from tests.segments import ROUTES, assert_close, by_route, index_of, power_law, ptr_of, reference, reference_grad

INF, NAN = np.inf, np.nan
# Around the lengths of a strip, a fan of strips, and each backend's tile.
EDGES = [1, 14, 15, 16, 239, 240, 241, 479, 480, 481, 2047, 2048, 2049, 3839, 3840, 3841, 7680]
LENGTHS = st.lists(st.integers(0, 20) | st.sampled_from(EDGES), min_size=1, max_size=12).filter(sum)
each_route = pytest.mark.parametrize("route", ROUTES)


@pytest.fixture(params=["cpu", "cpu with the GPU's tiles", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_driver(request, registry, monkeypatch):
    """The GPU's part of the driver is written for any team, so one core can run it."""
    if "tiles" in request.param:
        from opreg.plugins.cuda import segments

        monkeypatch.setattr("opreg.plugins.cpu.segments.tiling", segments.tiling)
        registry.plans = {}
    return request.param.split()[0]


def check_both_ways(device, route, lengths, heads=(), dtype="float32"):
    index = index_of(lengths)
    values, grad = (logits((len(index), *heads), dtype, seed) for seed in (0, 1))
    output = by_route(device, route, lengths, values)
    assert output.dtype == values.dtype
    assert_close(output, reference(values, index))
    assert_close(by_route(device, route, lengths, grad, output), reference_grad(grad, output, index), floor=0.5)


@pytest.mark.parametrize("heads", [(), (8,)], ids=str)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lengths=LENGTHS)
def test_sorted_segments_of_any_lengths(any_driver, heads, lengths):
    check_both_ways(any_driver, "ptr", lengths, heads)


@pytest.mark.parametrize("route", ROUTES[1:])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(lengths=LENGTHS)
def test_the_other_routes(device, route, lengths):
    check_both_ways(device, route, lengths)


@pytest.mark.parametrize("route", ["ptr", "unsorted", "grouping"])
@pytest.mark.parametrize(
    ("heads", "dtype"),
    [((), "float16"), ((), "float64"), ((4,), "float64"), ((3,), "bfloat16"), ((5, 7), "float32")],
    ids=str,
)
def test_heads_and_dtypes_on_a_power_law(device, route, heads, dtype):
    check_both_ways(device, route, power_law(2000), heads, dtype)


@pytest.mark.parametrize("route", ["index", "grouping"])
def test_strided_values_and_index_and_out(device, route):
    index = index_of(power_law(500))
    index = index[::-1] if route == "grouping" else index
    values = logits((3, len(index), 4))
    given, spaced = (
        on(device, values).transpose(1, 2, 0)[::-1, ::2],
        on(device, np.repeat(index.astype("uint16"), 2))[::2],
    )
    out = on(device, np.zeros((len(index), 2, 6), "float32"))
    opreg.segment_softmax(given, index=opreg.Grouping(spaced) if route == "grouping" else spaced, out=out[..., ::2])
    assert_close(host(out)[..., ::2], reference(host(given), index))
    assert not host(out)[..., 1::2].any()


@pytest.mark.parametrize("arrange", [lambda x: x[:, ::2], lambda x: x[:, :2].T.copy().T], ids=["stepped", "by column"])
@pytest.mark.parametrize("spread", [1, 40])
def test_two_unsorted_heads_in_any_layout(device, arrange, spread):
    index = np.random.default_rng(0).permutation(index_of(power_law(500)))
    values = on(device, logits((len(index), 4)))
    values[:, 2] *= spread
    given, out = arrange(values), arrange(values.copy())
    opreg.segment_softmax(given, index=on(device, index), out=out)
    np.testing.assert_allclose(host(out), reference(host(given), index), rtol=2e-5, atol=1e-37)


@each_route
def test_each_row_has_its_own_maximum_and_absent_entries_count_for_nothing(device, route):
    rows = [[1, -1], [-INF, 50], [-INF, -INF], [1000] * 4, [0, NAN], [INF, 0], [-3e38, 3e38], [-1e30]]
    expected = [0.880797, 0.119203, 0, 1, 0, 0, *[0.25] * 4, *[NAN] * 4, 0, 1, 1]
    result = by_route(device, route, list(map(len, rows)), np.concatenate(rows, dtype="float32"))
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@each_route
@pytest.mark.parametrize(("special", "share"), [(-INF, 0), (INF, NAN), (NAN, NAN)])
def test_special_values_reach_across_tiles_but_not_across_rows(device, route, special, share):
    values = np.r_[0, 0, np.full(9000, -INF), special, 0].astype("float32")
    np.testing.assert_array_equal(by_route(device, route, [2, 9001, 1], values), [0.5, 0.5, *[share] * 9001, 1])


@each_route
def test_an_absent_entry_ignores_an_infinite_gradient(device, route):
    grad, output = np.float32([INF, 1, 3, 0, 0]), np.float32([0, 0.5, 0.5, 0.5, 0.5])
    assert by_route(device, route, [3, 2], grad, output).tolist() == [0, -0.5, 0.5, 0, 0]


@pytest.mark.parametrize("route", ["ptr", "unsorted"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", ["flat", "rising", "one peak"])
def test_a_row_of_millions_is_summed_accurately(device, route, dtype, shape):
    count = 5_000_011
    values = {
        "flat": np.full(count, 0.1),
        "rising": np.linspace(0, 3, count),
        "one peak": np.r_[29, np.zeros(count - 1)],
    }
    values = values[shape].astype(dtype)
    weights = np.exp(values.astype("float64") - values.max())
    index = np.r_[np.ones(count, "int32"), 0] if route == "unsorted" else None
    structure = {"index": on(device, index)} if route == "unsorted" else {"ptr": [0, count, count + 1]}
    result = host(opreg.segment_softmax(on(device, np.append(values, values[0])), **structure))
    np.testing.assert_allclose(result[:-1], weights / weights.sum(), rtol=3e-6 if dtype == "float32" else 1e-14)


@pytest.mark.parametrize("route", ["ptr", "unsorted"])
def test_results_repeat_whatever_the_threads(device, threads, route):
    lengths = np.r_[power_law(20_000), 300_000]
    values = logits(lengths.sum(), "float64")
    threads(1)
    first = by_route(device, route, lengths, values)
    for count in (2, 5):
        threads(count)
        assert_same_bits(by_route(device, route, lengths, values), first)


def test_edges_with_one_index_stay_separate(device):
    result = opreg.segment_softmax([1, 1, 2], index=[0, 0, 0], device=device)
    np.testing.assert_allclose(host(result), np.array([1, 1, np.e]) / (2 + np.e), rtol=1e-6)


@pytest.mark.parametrize("make", [lambda index: index, opreg.Grouping], ids=["index", "grouping"])
def test_huge_segment_numbers_need_no_huge_table(device, make):
    index = on(device, np.array([2**62 + 1, 7, 2**62 + 1, 2**62]))
    assert host(opreg.segment_softmax(on(device, np.zeros(4, "float32")), index=make(index))).tolist() == [
        0.5,
        1,
        0.5,
        1,
    ]


@each_route
@pytest.mark.parametrize(("lengths", "heads"), [([], ()), ([0, 0], (3,)), ([2, 1], (0,))], ids=str)
def test_empty_input_keeps_its_shape(device, route, lengths, heads):
    values = np.zeros((sum(lengths), *heads), "float32")
    assert by_route(device, route, lengths, values).shape == values.shape


BROKEN = {
    "falls": ({"ptr": [0, 3, 2, 4]}, "ptr must not fall, got 3 and then 2 at position 2"),
    "overruns": ({"ptr": [0, 2, 2**40]}, "ptr must end at the number of entries, 4, got 1099511627776"),
    "stops short": ({"ptr": [0, 3]}, "must end at the number of entries, 4, got 3"),
    "starts late": ({"ptr": [1, 4]}, "ptr must start at 0, got 1"),
    "extremes": ({"ptr": [-(2**63), 2**63 - 1, 4]}, "must start at 0"),
    "negative": ({"index": [0, 1, -1, 1]}, "index must be 0 or more, got -1 for entry 2"),
    "too high": ({"index": [0, 0, 3, 1], "num_segments": 3}, "under 3, got 3 for entry 2"),
    "sparse and negative": ({"index": [2**50, 0, -5, 1]}, "got -5 for entry 2"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_structure_is_named_or_marked(device, case):
    (structure, message), values = BROKEN[case], on(device, np.zeros(4, "float32"))
    with pytest.raises(opreg.DomainError, match=f"^segment_softmax: .*{message}"):
        opreg.segment_softmax(values, **structure)
    marked = np.isnan(host(opreg.segment_softmax(values, **structure, check=False)))
    assert marked.tolist() == ([True] * 4 if "ptr" in structure else [False, False, True, False])


@pytest.mark.parametrize("name", ["ptr", "index"])
def test_random_garbage_touches_nothing_else(any_driver, name):
    rng, values = np.random.default_rng(0), on(any_driver, logits(9000))
    for scale in (10_000, 2**62):
        guarded = on(any_driver, np.full(27_000, 7, "float32"))
        garbage = on(any_driver, rng.integers(-scale, scale, 9000))
        opreg.segment_softmax(values, **{name: garbage}, out=guarded[9000:18_000], check=False)
        assert (host(guarded) == 7).tolist() == [True] * 9000 + [False] * 9000 + [True] * 9000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "expected index= or ptr=, got neither"),
        ({"index": [0, 0], "ptr": [0, 2]}, "got both"),
        ({"index": [0, 0, 0]}, r"index has entries in shape \(3,\), but values has shape \(2,\)"),
        ({"index": [0.0, 1.0]}, "index: expected a dtype among"),
        ({"index": [[0, 0]]}, "index: expected at most 1 dimensions"),
        ({"ptr": np.zeros(0, int)}, "it starts with 0"),
        ({"ptr": [0, 2], "num_segments": 2}, "2 segments need one more offset"),
        ({"index": opreg.Grouping([0, 0, 0])}, "the Grouping has 3 entries"),
        ({"index": opreg.Grouping([4, 0]), "num_segments": 4}, "a whole number from 5"),
        ({"index": opreg.Grouping([0, 0]), "ptr": [0, 2]}, "got both"),
        ({"ptr": opreg.Grouping([0, 0])}, "only for the index"),
        ({"ptr": [0, 2], "order": [1, 1]}, "order must hold each number"),
    ],
)
def test_arguments_that_do_not_fit(arguments, message):
    with pytest.raises(opreg.SpecError, match=message):
        opreg.dispatch("segment_softmax", np.zeros(2, "float32"), **arguments)


@pytest.mark.parametrize(("index", "message"), [([0, -2], "got -2 for entry 1"), ([0.5], "integers"), (3, "one axis")])
def test_a_grouping_checks_its_index(index, message):
    with pytest.raises(opreg.SpecError, match=message):
        opreg.Grouping(index)


def test_a_grouping_outlives_changes_to_its_index(device):
    index = on(device, np.array([2, 0, 2]))
    grouping = opreg.Grouping(index)
    index[:] = -1
    assert (grouping.entries, grouping.num_segments) == (3, 3)
    assert host(opreg.segment_softmax(on(device, np.zeros(3, "float32")), index=grouping)).tolist() == [0.5, 1, 0.5]


def test_more_than_2_to_the_31_entries(device):
    xp, count = np if device == "cpu" else pytest.importorskip("cupy"), 2**31 + 5
    values = xp.broadcast_to(xp.zeros(1, numpy_dtype("bfloat16")), (count,))
    result = opreg.segment_softmax(values, ptr=on(device, ptr_of([2**31, 4, 1])))
    assert host(result[-7:]).tolist() == [2.0**-31] * 2 + [0.25] * 4 + [1]
    assert set(host(result[: 2**31 : 1009]).tolist()) == {2.0**-31}


@pytest.mark.gpu
def test_more_than_2_to_the_31_unsorted_entries():
    import cupy

    index = cupy.ones(2**31 + 5, "int8")
    index[-5:] = cupy.array([0, 2, 0, 0, 0])
    result = opreg.segment_softmax(cupy.zeros(len(index), "float32"), index=index)
    assert result[-7:].tolist() == [2.0**-31] * 2 + [0.25, 1, 0.25, 0.25, 0.25]


def test_it_is_a_pipeline_step(tmp_path):
    (tmp_path / "graph.yaml").write_text("""
version: 1
seed: 5
steps:
  - {id: scores, op: normal, size: 4}
  - {id: edges, op: segment_softmax, values: scores, index: [1, 0, 1, 1]}
  - {id: rows, op: softmax_csr, values: scores, crows: [0, 1, 4], cols: [2, 0, 1, 2], shape: [2, 3]}
""")
    results = opreg.load_pipeline(tmp_path / "graph.yaml").run()
    assert_close(results["edges"], reference(results["scores"], np.array([1, 0, 1, 1])))
    assert_close(results["rows"], reference(results["scores"], np.array([0, 1, 1, 1])))


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("offset", "spread", "odd_one"),
    [
        (0, 1, -INF),
        (0, 1, NAN),
        (0, 1, -1e9),
        (0, 1, 100),
        *[(0, spread, 0) for spread in (4, 5, 6, 7, 9)],
        (-85, 1, -85),
        (30, 1, 30),
        (50, 1, 50),
    ],
)
def test_many_unsorted_values_whether_or_not_one_scale_holds_them(device, check, offset, spread, odd_one):
    count = 3_000_000 if device == "cuda" else 100_000
    index = np.r_[np.random.default_rng(0).integers(2, count // 2, count - 2), 1, 0]
    values = np.r_[logits(count - 2) * spread + offset, offset - 4 * spread + 0.1, odd_one].astype("float32")
    segments = {"index": on(device, index), "num_segments": count // 2, "check": check}
    output = opreg.segment_softmax(on(device, values), **segments)
    expected = reference(values, index)
    np.testing.assert_allclose(host(output), expected, rtol=4e-7 * (2 + 4 * spread))
    assert (host(output)[np.bincount(index)[index] == 1][:-1] == 1).all()
    # Each segment's gradient is on a scale of its own, and must be right on that scale.
    scales = np.exp(index % 7 * spread / 2 + offset / 2).astype("float32")
    grad = logits(count, seed=1) * scales
    result = host(opreg.segment_softmax_grad(on(device, grad), output, **segments))
    np.testing.assert_allclose(result / scales, reference_grad(grad, host(output), index) / scales, atol=2e-6)
