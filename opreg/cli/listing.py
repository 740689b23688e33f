"""`opreg list`."""

import inspect
from collections.abc import Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from opreg.cli.console import print_table, reporting_errors
from opreg.dtypes import BY_NAME, FLOATS, INTEGERS, DType
from opreg.loading import loaded_registry
from opreg.registry import why_unavailable
from opreg.spec import CALL_OPTIONS, Input, OpSpec

_GROUPS = {"all": tuple(BY_NAME.values()), "floats": FLOATS, "integers": INTEGERS}
# Their annotations are those of validators, which would tell a reader little.
_ATTRIBUTE_TYPES = {"size": "shape", "shape": "shape", "region": "slices", "dtype": "dtype"}


def dtype_names(dtypes: Sequence[DType]) -> str:
    names, left = [], list(dtypes)
    for name, group in _GROUPS.items():
        if set(group) <= set(left):
            names.append(name)
            left = [dtype for dtype in left if dtype not in group]
    return ", ".join([*names, *map(str, left)]) or "-"


def list_ops(op: Annotated[str | None, typer.Argument(help="Show this op's spec.", show_default=False)] = None) -> None:
    """List the dtypes in which each backend serves each op, or show one op's spec."""
    with reporting_errors():
        if op is None:
            _print_support()
        else:
            _print_spec(loaded_registry().spec(op))


def _print_support() -> None:
    registry = loaded_registry()
    tables = {op: registry.table(op) for op in sorted(registry.ops)}
    rows = ((op, *(dtype_names(table.get(name, ())) for name in registry.backends)) for op, table in tables.items())
    print_table(("op", *registry.backends), rows)
    typer.echo(f"\nfloats: {', '.join(map(str, FLOATS))}. integers: int8 to int64, and uint8 to uint64.")
    for name, backend in registry.backends.items():
        if reason := why_unavailable(backend):
            typer.echo(f"{name} is unavailable: {reason}")


def _print_spec(spec: type[OpSpec]) -> None:
    registry = loaded_registry()
    positional = tuple(spec.inputs()) if spec.positional is None else spec.positional
    typer.echo(f"{spec.name}({', '.join((*positional, '...'))}), from {registry.whole().owners['op', spec.name]}")
    typer.echo(f"{inspect.cleandoc(spec.__doc__)}\n" if spec.__doc__ else "")
    print_table(("argument", "takes", "default", "gradient"), describe_arguments(spec))
    typer.echo(f"\nIt also takes {', '.join(sorted(CALL_OPTIONS - (set() if spec.random else {'rng'})))}.\n")
    print_table(("backend", "dtypes", "kernel"), _kernels(spec.name))


def describe_arguments(spec: type[OpSpec]) -> list[tuple[str, str, str, str]]:
    """Each one's name, what it takes, its default and its gradient op; those that go by position first."""
    names = dict.fromkeys((*(spec.positional or ()), *spec.inputs(), *spec.model_fields))
    return [_argument(spec, name) for name in names]


def _argument(spec: type[OpSpec], name: str) -> tuple[str, str, str, str]:
    field, declared = spec.model_fields[name], spec.inputs().get(name)
    default = "required" if field.is_required() else repr(field.get_default(call_default_factory=True))
    if declared is None:
        limits = (str(each) for each in field.metadata if type(each).__module__ == "annotated_types")
        return name, "; ".join((_ATTRIBUTE_TYPES.get(name) or _type_name(field.annotation), *limits)), default, ""
    gradient = (spec.gradients[name] or "passes through") if name in spec.gradients else ""
    return name, "; ".join(_terms(declared)), default if declared.default is None else str(declared.default), gradient


def _type_name(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        return _type_name(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return " or ".join(map(_type_name, get_args(annotation))).replace("NoneType", "None")
    return annotation.__name__ if isinstance(annotation, type) else str(annotation).replace("typing.", "")


def _terms(declared: Input) -> Iterator[str]:
    yield f"{'number or ' * declared.by_value}tensor of {dtype_names(declared.dtypes)}"
    if declared.min_rank == declared.max_rank:
        yield f"{declared.min_rank}-d"
    elif declared.max_rank < float("inf"):
        yield f"{declared.min_rank}-d to {declared.max_rank}-d"
    elif declared.min_rank:
        yield f"at least {declared.min_rank}-d"
    if declared.domain:
        yield declared.domain.description


def _kernels(op: str) -> Iterator[tuple[str, str, str]]:
    served: dict[tuple[str, str], list[DType]] = {}
    for (name, backend, dtype), entry in loaded_registry().kernels.items():
        if name == op:
            served.setdefault((backend, str(entry)), []).append(dtype)
    return ((backend, dtype_names(dtypes), kernel) for (backend, kernel), dtypes in served.items())
