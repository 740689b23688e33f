"""Refusing, in its author's terms, a sampler that would not compile or would give other bits on another device."""

import builtins
import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from opreg.arguments import freeze
from opreg.arithmetic.precision import Choice, Kit, Pinned
from opreg.draws import Draw
from opreg.errors import PluginError
from opreg.laws import Direct, Hopeful, Regime
from opreg.wording import brief

if TYPE_CHECKING:
    from opreg.samplers import Sampler

_POWERS = (("BINARY_OP", "**"), ("BINARY_OP", "**="), ("LOAD_GLOBAL", "pow"))
_OWN_MATHS = "import log, exp, sqrt and the like from opreg.authoring, which give the same bits on every device"


def vet(spec: "Sampler", counts: bool) -> None:
    try:
        _vet_attributes(spec)
        for role, function, parameters in (*_law_functions(spec, counts), *_domain_functions(spec)):
            _vet_signature(role, function, parameters)
            _vet_value(role, function, ())
    except PluginError as error:
        raise PluginError(f"{spec.name}: {error}") from None


def _vet_attributes(spec: "Sampler") -> None:
    """A process finds its compiled kernels by the attributes' text, which must therefore tell them apart."""
    for name in type(spec).model_fields.keys() - Draw.model_fields.keys() - spec.inputs().keys():
        try:
            freeze(getattr(spec, name))
        except TypeError:
            raise PluginError(
                f"the attribute {name} is compiled into the kernel, so it must be a number, a string, an enum or a "
                f"tuple of them; got {brief(getattr(spec, name))}"
            ) from None


def _law_functions(spec: "Sampler", counts: bool) -> Iterator[tuple[str, Any, list[str]]]:
    law, names = spec.law(), list(spec.inputs())
    if isinstance(law, Direct) and not counts:
        yield "pair", law.pair, ["first_word", "second_word"]
        yield "place", law.place, ["variate", *names]
        return
    if isinstance(law, Hopeful):
        yield "opening", law.opening, ["word", *names]
        law = law.otherwise
    if not (isinstance(law, tuple) and law and all(isinstance(regime, Regime) for regime in law)):
        raise PluginError(f"law() must return {'a Direct or ' * (not counts)}a tuple of Regimes, got {brief(law)}")
    if [regime.applies is None for regime in law] != [False] * (len(law) - 1) + [True]:
        raise PluginError("every Regime but the last needs `applies`, and the last, which takes the rest, has none")
    if len({regime.halves is None for regime in law}) > 1:
        raise PluginError("`halves` must be set in every Regime or in none")
    for regime in law:
        yield "attempt", regime.attempt, ["words", *names]
        if regime.applies is not None:
            yield "applies", regime.applies, names
        if regime.halves is not None:
            yield "halves", regime.halves, ["words"]


def _domain_functions(spec: "Sampler") -> Iterator[tuple[str, Any, list[str]]]:
    for name, declared in spec.inputs().items():
        if declared.domain:
            yield f"the domain of {name}", declared.domain.holds, [name]
    if joint := spec.joint_domain():
        yield "the joint domain", joint.holds, list(spec.inputs())


def _vet_signature(role: str, function: Any, expected: list[str]) -> None:
    function = function.function if isinstance(function, Pinned) else function
    if not isinstance(function, FunctionType):
        raise PluginError(f"{role} must be a plain function ({', '.join(expected)}), got {brief(function)}")
    own = list(inspect.signature(function).parameters)
    tail = [name for name in own if name in expected]
    if len(own) != len(expected) or (len(tail) > 1 and tail != [name for name in expected if name in tail]):
        raise _fault(function, None, f"takes ({', '.join(own)}), but {role} gets ({', '.join(expected)})")


def _vet_value(name: str, value: Any, callers: tuple[FunctionType, ...], line: int | None = None) -> None:
    if isinstance(value, Pinned):
        _vet_value(name, value.function, callers, line)
    elif isinstance(value, Choice | tuple):
        for part in value.options if isinstance(value, Choice) else value:
            _vet_value(name, part, callers, line)
    elif isinstance(value, FunctionType):
        if value in callers:
            raise _fault(callers[-1], line, f"calls {name} recursively; write a loop")
        if not (value.__module__ or "").startswith("opreg."):
            _vet_function(value, (*callers, value))
    elif not (value is None or isinstance(value, int | float | str | Kit)):
        is_maths = isinstance(value, ModuleType) or callable(value)
        remedy = _OWN_MATHS if is_maths else "put what it needs in a local number or tuple, outside the function"
        raise _fault(callers[-1], line, f"uses {name}, a {type(value).__name__}; {remedy}")


def _vet_function(function: FunctionType, callers: tuple[FunctionType, ...]) -> None:
    code = function.__code__
    if function.__defaults__ or code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise _fault(function, None, "must have plain positional parameters, with no defaults")
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for step in dis.get_instructions(code):
        name, line = step.argval, step.positions and step.positions.lineno
        if (step.opname, step.argrepr if step.opname == "BINARY_OP" else name) in _POWERS:
            raise _fault(function, line, "takes a power, which devices round differently; multiply, or use exp and log")
        if isinstance(name, CodeType):
            raise _fault(function, line, "defines a function or comprehension; define it outside")
        if step.opname == "LOAD_DEREF" and name in cells:
            _vet_value(name, cells[name].cell_contents, callers, line)
        elif step.opname == "LOAD_GLOBAL" and name in function.__globals__:
            _vet_value(name, function.__globals__[name], callers, line)
        elif step.opname == "LOAD_GLOBAL" and not hasattr(builtins, name):
            raise _fault(function, line, f"uses {name}, which is not defined")


def _fault(function: FunctionType, line: int | None, problem: str) -> PluginError:
    code = function.__code__
    return PluginError(f"{function.__name__} ({code.co_filename}, line {line or code.co_firstlineno}) {problem}")
