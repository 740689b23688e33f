"""`opreg verify` and `opreg warmup`, which both run each op's examples."""

import itertools
from collections import Counter
from typing import Annotated, Any

import typer

from opreg.cli.console import reporting_errors
from opreg.cli.doctor import cache_state, quietly_loaded
from opreg.errors import KernelNotFound, OpregError
from opreg.loading import loaded_registry
from opreg.plugins.shared import cache
from opreg.registry import require_available, why_unavailable

Ops = Annotated[list[str] | None, typer.Argument(help="Only these ops.", show_default=False)]
BackendName = Annotated[str | None, typer.Option("--backend", metavar="NAME", help="Only this backend.")]
_DTYPE_HELP = "Only this dtype, or `main` for each op's usual one, or `all`. May be repeated."
DTypes = Annotated[list[str] | None, typer.Option("--dtype", metavar="NAME", help=_DTYPE_HELP)]


def _selection(backend: str | None, ops: list[str] | None, dtypes: list[str]) -> dict[str, Any]:
    if backend is not None:
        require_available(loaded_registry().backend(backend))
    return {"backend": backend, "ops": ops or (), "dtypes": () if "all" in dtypes else dtypes}


def verify(
    ops: Ops = None,
    backend: BackendName = None,
    plugin: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this plugin adds.")] = None,
    dtypes: DTypes = None,
) -> None:
    """Check kernels against their ops' specs. With no op, backend or plugin, those that installed plugins add."""
    from opreg.testing import cases

    with reporting_errors():
        selection = _selection(backend, ops, dtypes or [])
        totals: Counter[str] = Counter()
        if ops or backend or plugin:
            found = cases(plugin=plugin, **selection)
        else:
            loaded, totals["failed"] = _installed_plugins()
            found = cases(plugin=loaded, **selection) if loaded else []
        for name in dict.fromkeys(case.backend for case in found):
            own = [case for case in found if case.backend == name]
            if reason := why_unavailable(loaded_registry().backend(name)):
                typer.echo(f"{name} is unavailable, and so not checked: {reason}")
                totals["not checked"] += len(own)
                continue
            for _, of_kernel in itertools.groupby(own, lambda case: (case.op, case.dtype)):
                totals += _verify_kernel(list(of_kernel))
    typer.echo("\n" + ", ".join(f"{totals[outcome]} {outcome}" for outcome in ("passed", "failed", "not checked")))
    if totals["failed"] or not totals["passed"]:
        raise typer.Exit(1)


def _installed_plugins() -> tuple[list[str], int]:
    """Those that load, and how many do not."""
    plugins = quietly_loaded().plugins
    if not plugins:
        raise KernelNotFound("no plugins are installed; name an op, or a backend with --backend")
    loaded = [plugin.name for plugin in plugins if not plugin.failure]
    for plugin in plugins:
        if plugin.failure:
            typer.echo(f"FAIL {plugin.failure}")
    return loaded, len(plugins) - len(loaded)


def _verify_kernel(cases: list[Any]) -> Counter[str]:
    from opreg.testing import Nonconformance, Unchecked

    outcomes: Counter[str] = Counter()
    passed, remarks = [], dict[tuple[str, str], list[str]]()
    for case in cases:
        try:
            case.run()
            outcome = "passed"
            passed.append(case.check)
        except (Nonconformance, Unchecked) as error:
            outcome = "failed" if isinstance(error, Nonconformance) else "not checked"
            remarks.setdefault((outcome, str(error)), []).append(case.check)
        outcomes[outcome] += 1
    verdict = "FAIL" if outcomes["failed"] else "ok  "
    typer.echo(f"{verdict} ({cases[0].op}, {cases[0].backend}, {cases[0].dtype}) passed: {', '.join(passed) or 'none'}")
    for (outcome, remark), checks in remarks.items():
        typer.echo(f"       {', '.join(checks)} {outcome}: {remark}")
    return outcomes


def warmup(ops: Ops = None, backend: BackendName = None, dtypes: DTypes = None) -> None:
    """Compile each op's kernels for contiguous tensors into the cache; by default in its usual dtype."""
    from opreg.testing.examples import samples_of
    from opreg.testing.suite import kernels

    with reporting_errors():
        if problem := cache.why_unwritable():
            raise OpregError(f"the kernel cache cannot be filled: {problem}; set OPREG_CACHE_DIR to another folder")
        registry, before, failed = loaded_registry(), len(cache.entry_sizes()), False
        for op, home, dtype in kernels(**_selection(backend, ops, dtypes or ["main"])):
            if not why_unavailable(registry.backend(home)):
                try:
                    for sample in samples_of(home, op, dtype):
                        sample.trial().run()
                    typer.echo(f"({op}, {home}, {dtype})")
                except OpregError as error:
                    typer.echo(f"({op}, {home}, {dtype}) failed: {error}", err=True)
                    failed = True
    typer.echo(f"\n{len(cache.entry_sizes()) - before} kernels are new. {cache_state()}")
    if failed:
        raise typer.Exit(1)
