"""Installed plugins load when needed, whole or not at all, and a faulty one stops nothing else."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import opreg
import opreg.testing
from tests.helpers import python


def plugin(name, *registrations, top=""):
    """It adds an op and a backend of its name before it does anything else."""
    lines = "".join(f"    {line}\n" for line in registrations)
    return f"""
from typing import Annotated
import opreg

class Fill(opreg.OpSpec):
    name = "{name}"
    x: Annotated[opreg.Operand, opreg.Input()]
    def infer(self):
        return opreg.Output(self.x.dtype, self.x.shape)

def fill(ctx, x, out):
    out.array().fill({len(name)})

@opreg.hookimpl
def opreg_backends():
    return [opreg.Backend("{name}", "cpu")]

@opreg.hookimpl
def opreg_register(registry):
    registry.register_op(Fill)
    registry.register_kernel("{name}", backend="{name}", dtypes=["int64"])(fill)
{lines}
{top}
"""


def kernel(op, backend, function="fill", options=""):
    return f"registry.register_kernel({op!r}, backend={backend!r}, dtypes=['int64']{options})({function})"


FAULTS = {
    "cannot be imported": (plugin("bad", top="opreg.register_op(Fill); import absent"), "ModuleNotFoundError"),
    "has a syntax error": ("def", "SyntaxError"),
    "exits": (plugin("bad", "raise SystemExit(3)"), "SystemExit: 3"),
    "targets another version": (plugin("bad", top="opreg_api_version = 2"), "version 2, and this opreg has version 1"),
    "has a hook with a wrong signature": (
        plugin("bad").replace("opreg_register(registry)", "opreg_register(registry, table)"),
        "hook 'opreg_register'[^$]*table",
    ),
    "misspells a hook": (plugin("bad").replace("opreg_register", "opreg_regster"), "unknown hook 'opreg_regster'"),
    "does not mark a hook": (plugin("bad").replace("@opreg.hookimpl", ""), "decorate it with @opreg.hookimpl"),
    "has a kernel with a wrong signature": (
        plugin("bad", kernel("poisson", "bad", "lambda ctx, out: None")),
        r"poisson is a function \(ctx, rate, out\), but .* is \(ctx, out\)",
    ),
    "collides on a key": (
        plugin("bad", kernel("poisson", "cpu")),
        r"\(poisson, cpu, int64\) already has a kernel from plugin 'cpu'",
    ),
    "collides with another plugin's key": (
        plugin("bad", kernel("a", "a")),
        r"\(a, a, int64\) already has a kernel from plugin 'a'",
    ),
    "collides on an op": (
        plugin("bad", "registry.register_op(type('Twin', (Fill,), {'name': 'a', '__module__': 'bad'}))"),
        "op 'a' is already registered by plugin 'a'",
    ),
    "collides on a backend": (
        plugin("bad", "registry.register_backend(opreg.Backend('a', 'cpu'))"),
        "backend 'a' is already registered by plugin 'a'",
    ),
    "overrides": (plugin("bad", kernel("poisson", "cpu", options=", override=True")), "may not pass override=True"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_plugin_is_named_leaves_nothing_and_stops_no_other(install, registry, fault):
    source, message = FAULTS[fault]
    before = registry.whole()
    install(a=plugin("a"), bad=source, last=plugin("last"))
    with pytest.warns(RuntimeWarning, match=f"^plugin 'bad' failed to load: .*{message}") as warned:
        assert [opreg.dispatch(op, [0]).item() for op in ("a", "last")] == [1, 4]
    assert len(warned) == 1
    after = registry.whole()
    assert after.ops.keys() - before.ops.keys() == after.backends.keys() - before.backends.keys() == {"a", "last"}
    assert {key[0] for key, entry in after.kernels.items() if before.kernels.get(key) is not entry} == {"a", "last"}
    with pytest.raises(opreg.KernelNotFound, match=r"unknown op 'bad'.*plugin 'bad' failed to load"):
        opreg.dispatch("bad", [0])


def test_no_plugin_is_imported_until_a_call_needs_one(install):
    install(lazy=plugin("lazy"))
    code = """
import sys, opreg
print("pluggy" in sys.modules)
opreg.uniform(device="cpu")
print("lazy_plugin" in sys.modules, opreg.dispatch("lazy", [0]))
"""
    assert python(code).split() == ["False", "False", "[4]"]


@pytest.mark.parametrize("backend", ["cpu", "a"])
def test_a_plugin_may_serve_a_later_plugin_s_op_and_never_takes_it_over(install, backend):
    install(a=plugin("a", kernel("later", backend)), later=plugin("later"))
    assert opreg.dispatch("later", [0]) == 5
    assert opreg.dispatch("later", [0], backend=backend) == 1


def test_a_plugin_that_the_application_imports_first_is_still_loaded(install):
    install(own=plugin("own").replace("class Fill", "opreg.loading.registry.whole()\nclass Fill"))
    importlib.import_module("own_plugin")
    assert opreg.dispatch("own", [0]) == 3


@pytest.mark.parametrize("imported", [False, True])
def test_a_plugin_may_register_as_it_is_imported(install, imported):
    top = f"opreg.register_op(Fill); opreg.{kernel('own', 'cpu').removeprefix('registry.')}"
    install(own=plugin("own").partition("@opreg.hookimpl")[0] + top)
    if imported:
        importlib.import_module("own_plugin")
    assert opreg.dispatch("own", [0]) == 3
    assert {case.op for case in opreg.testing.cases(plugin="own")} == {"own"}


def test_no_thread_sees_a_plugin_half_loaded(install, registry, monkeypatch):
    gate = type(sys)("gate")
    gate.reached, gate.opened = threading.Event(), threading.Event()
    monkeypatch.setitem(sys.modules, "gate", gate)
    install(slow=plugin("slow", "import gate", "gate.reached.set()", "assert gate.opened.wait(60)"))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(opreg.dispatch, "slow", [0]) for _ in range(4)]
        assert gate.reached.wait(60)
        # Neither a built-in call nor the application's own registration waits for the plugin, or is lost to it.
        opreg.register_backend(opreg.Backend("meanwhile", "cpu"))
        seen = opreg.normal(5, 0), "slow" in registry.published.ops
        gate.opened.set()
        assert [call.result().item() for call in calls] == [4] * 4
    assert seen == (5, False)
    assert {"meanwhile", "slow"} <= registry.backends.keys()
    assert [each.name for each in registry.plugins] == ["slow"]


def test_an_interrupted_load_is_resumed(install, registry):
    install(a=plugin("a"), b=plugin("b", "if pending: raise pending.pop()", top="pending = [KeyboardInterrupt]"))
    with pytest.raises(KeyboardInterrupt):
        opreg.dispatch("a", [0])
    assert "b" not in registry.published.backends
    assert opreg.dispatch("b", [0]) == 1
