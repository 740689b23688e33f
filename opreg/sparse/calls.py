"""Calls with a sparse array or a Grouping: taking it apart, choosing the op for its layout, and packing the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from opreg.errors import DomainError, SpecError, Unordered
from opreg.loading import loaded_registry
from opreg.sparse.adapters import Unpacked, adapter_for
from opreg.sparse.coalescing import coalesce
from opreg.sparse.containers import COO, CSR
from opreg.sparse.grouping import Grouping
from opreg.sparse.workbench import workbench
from opreg.spec import OpSpec

Invoke = Callable[[str, Sequence[Any], dict[str, Any]], Any]


def is_structured(value: object) -> bool:
    return isinstance(value, Grouping) or (value is not None and adapter_for(value) is not None)


def invoke_structured(invoke: Invoke, op: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    spec = loaded_registry().spec(op)
    given = dict(zip(spec.inputs(), inputs, strict=True))
    for name, value in given.items():
        if isinstance(value, Grouping):
            if name != "index" or "order" not in given:
                raise SpecError(f"{name}: a Grouping can stand only for the index of a segment op")
            return invoke(op, *_with_grouping(given, value, options))
    return _with_sparse(invoke, spec, given, options)


def _with_grouping(
    given: dict[str, Any], grouping: Grouping, options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    if given["ptr"] is not None or given["order"] is not None:
        raise SpecError("expected index= or ptr=, got both")
    count = options.pop("num_segments", None)
    if count is not None and not (hasattr(count, "__index__") and count >= grouping.num_segments):
        raise DomainError(
            f"num_segments must be a whole number from {grouping.num_segments} for this index, got {count}"
        )
    shape = getattr(next(iter(given.values())), "shape", None)
    if shape and shape[0] != grouping.entries:
        raise SpecError(f"index: the Grouping has {grouping.entries} entries, but the values have shape {tuple(shape)}")
    parts = {"index": grouping._ranks, "ptr": grouping._ptr, "order": grouping._order}
    # The check is all that would notice a list of the wrong length.
    return [*(given | parts).values()], options | {"check": shape is None}


def _variant(spec: type[OpSpec], layout: str, name: str) -> type[OpSpec]:
    if spec.layout == layout:
        return spec
    if spec.layout != "dense":
        raise SpecError(f"{name}: expected a {spec.layout.upper()} array, got {layout.upper()}; call {spec.variant_of}")
    for other in list(loaded_registry().ops.values()):
        if (other.variant_of, other.layout) == (spec.name, layout):
            return other
    raise SpecError(f"{name}: expected a dense tensor, got a sparse one; pass its values, or make it dense")


def _with_sparse(invoke: Invoke, spec: type[OpSpec], given: dict[str, Any], options: dict[str, Any]) -> Any:
    sparse = {name: _unpack(name, adapter, value) for name, value in given.items() if (adapter := adapter_for(value))}
    name, unpacked = [*sparse.items()][-1]
    array, variant = unpacked.array, _variant(spec, unpacked.array.layout, name)
    for part in (*array.structure, "shape"):
        if given.pop(part, None) is not None or part in options:
            raise SpecError(f"{part}: comes with the sparse array; leave it out")
    for other in sparse.keys() - {name}:
        if not _same_pattern(sparse[other], unpacked):
            raise SpecError(f"{other}: expected the layout, shape and stored entries of {name}, in the same order")
    values: Sequence[Any] = [sparse[each].array.values if each in sparse else value for each, value in given.items()]
    if unpacked.swapped is not None:
        options["axis"] = _swapped(options.get("axis", -1), unpacked.swapped, len(array.shape))

    def run(distinct: bool) -> Any:
        structure = [getattr(array, part) for part in array.structure]
        return invoke(variant.name, [*values, *structure], {**options, "shape": array.shape, "distinct": distinct})

    vouched = options.pop("distinct", False) or array.distinct or (unpacked.trusted and not options.get("check", True))
    try:
        result, ordered = run(vouched), not vouched
    except Unordered:
        before = array
        array, values = coalesce(array, values)
        result, ordered = run(True), array is not before
    return unpacked.rebuild(replace(array, values=result, distinct=True), ordered)


def _unpack(name: str, adapter: Callable[[Any], Unpacked], value: Any) -> Unpacked:
    try:
        return adapter(value)
    except SpecError as error:
        raise SpecError(f"{name}: {error}") from None


def _swapped(axis: Any, first: int, rank: int) -> Any:
    """An axis that is not valid is left for the spec to refuse."""
    return {first: first + 1, first + 1: first}.get(axis % rank, axis) if axis in range(-rank, rank) else axis


def _same_pattern(a: Unpacked, b: Unpacked) -> bool:
    def kind(each: Unpacked) -> tuple[type[CSR | COO], tuple[int, ...], int | None]:
        return type(each.array), tuple(each.array.shape), each.swapped

    return kind(a) == kind(b) and all(_equal(getattr(a.array, p), getattr(b.array, p)) for p in a.array.structure)


def _equal(a: Any, b: Any) -> bool:
    if a is b:
        return True
    with workbench(first=a, second=b) as bench:
        return bool(bench.xp.array_equal(bench.borrow("first"), bench.borrow("second")))
