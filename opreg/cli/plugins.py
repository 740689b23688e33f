"""The commands that show the registry."""

import typer

from opreg.cli.console import print_table
from opreg.dtypes import INTEGERS, DType
from opreg.loading import loaded_registry


def _dtype_names(dtypes: list[DType]) -> str:
    if set(INTEGERS) <= set(dtypes):
        return ", ".join([*(dtype.name for dtype in dtypes if dtype not in INTEGERS), "integers"])
    return ", ".join(dtype.name for dtype in dtypes)


def list_ops() -> None:
    """List the ops, and the backends and dtypes that serve them."""
    registry, rows = loaded_registry(), []
    for op in sorted(registry.ops):
        backends_by_dtypes: dict[str, list[str]] = {}
        for backend, dtypes in registry.table(op).items():
            backends_by_dtypes.setdefault(_dtype_names(dtypes), []).append(backend)
        rows += [(op, ", ".join(names), dtypes) for dtypes, names in backends_by_dtypes.items()] or [(op, "none", "")]
    print_table(("op", "backends", "dtypes"), rows)
    for name, found in registry.backends.items():
        if reason := found.why_unavailable():
            typer.echo(f"\n{name} is unavailable: {reason}")


COMMANDS = {"list": list_ops}
