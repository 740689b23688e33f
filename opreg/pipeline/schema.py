"""The structure of a pipeline file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError

from opreg.pipeline.document import QUOTE_IT, Document, Location
from opreg.wording import brief, suggest


def _identifier(text: str) -> str:
    if not text.isidentifier():
        raise ValueError("a name has only letters, digits and _, and does not start with a digit")
    return text


Name = Annotated[str, AfterValidator(_identifier)]
MAX_LOOP_DEPTH = 3
_CLOSED = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class OpStep(BaseModel):
    """Calls an op. The other keys are its arguments."""

    model_config = ConfigDict(extra="allow", strict=True)
    id: Annotated[list[Name], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]
    """A name, or one for each result."""
    op: str


class ExprStep(BaseModel):
    """Computes an expression."""

    model_config = _CLOSED
    id: Name
    expr: Any
    size: Any = None
    """A shape to broadcast the result to."""
    dtype: str | None = None


class LoopStep(BaseModel):
    """Repeats its steps. Inside it, its id is the number of the pass, from 0."""

    model_config = _CLOSED
    id: Name
    loop: Any
    """The number of passes."""
    state: dict[Name, Any] = {}
    """The first value of each name that is carried from pass to pass."""
    steps: list["Step"] = []
    next: dict[str, Any] = {}
    """Each state's value in the next pass."""
    record: dict[Name, Any] = {}
    """Values to keep from every pass, along a new first axis."""


_KINDS: dict[str, type[BaseModel]] = {"<op>": OpStep, "<expr>": ExprStep, "<loop>": LoopStep}


def _kind(step: Any) -> str:
    return next((tag for tag in _KINDS if isinstance(step, dict) and tag[1:-1] in step), "<op>")


Step = Annotated[
    Annotated[OpStep, Tag("<op>")] | Annotated[ExprStep, Tag("<expr>")] | Annotated[LoopStep, Tag("<loop>")],
    Discriminator(_kind),
]


class PipelineFile(BaseModel):
    """A stochastic model that gives the same numbers on every device."""

    model_config = _CLOSED
    version: Literal[1]
    seed: int = Field(ge=0, lt=2**64)
    params: dict[Name, Any] | None = None
    """Numbers, lists and settings that a run may replace."""
    inputs: dict[Name, str] | None = None
    """Files of arrays, relative to this one."""
    steps: list[Step] = Field(min_length=1)
    outputs: list[str] | None = Field(default=None, min_length=1)
    """The steps to return; by default, all."""


def validate(document: Document) -> PipelineFile:
    if not isinstance(document.data, dict):
        raise document.error((), f"expected a mapping with version, seed and steps, got {brief(document.data)}")
    _refuse_cut_expressions(document, document.data.get("steps"), ("steps",))
    try:
        file = PipelineFile.model_validate(document.data)
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise document.error(*_explain(error)) from None
    taken = set(file.params or ())
    for name in taken.intersection(file.inputs or ()):
        raise document.error(("inputs", name), f"{name!r} names both a param and an input")
    taken.update(file.inputs or ())
    for name, location in declared_names(file.steps):
        if name in taken:
            raise document.error(location, f"{name!r}: an earlier step, an input or a param already has this name")
        if location.count("steps") > MAX_LOOP_DEPTH + 1:
            raise document.error(location, f"loops are nested deeper than the limit of {MAX_LOOP_DEPTH}")
        taken.add(name)
    return file


def declared_names(steps: Sequence[Step], within: Location = ()) -> Iterator[tuple[str, Location]]:
    for index, step in enumerate(steps):
        location = (*within, "steps", index)
        yield from ((name, location) for name in (step.id if isinstance(step, OpStep) else [step.id]))
        if isinstance(step, LoopStep):
            yield from ((name, (*location, "state", name)) for name in step.state)
            yield from declared_names(step.steps, location)
            yield from ((name, (*location, "record", name)) for name in step.record)


def _refuse_cut_expressions(document: Document, data: Any, location: Location) -> None:
    """YAML reads `{expr: maximum(a, b)}` as the text "maximum(a" and a key "b)"."""
    if isinstance(data, str) and data.count("(") > data.count(")"):
        raise document.error(location, f"{brief(data)} has a ( that is not closed. {QUOTE_IT}")
    parts = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, part in parts:
        _refuse_cut_expressions(document, part, (*location, key))


def _explain(error: Mapping[str, Any]) -> tuple[Location, str]:
    model = next((_KINDS[part] for part in reversed(error["loc"]) if part in _KINDS), PipelineFile)
    location = tuple(part for part in error["loc"] if part not in (*_KINDS, "[key]"))
    location = location[:-1] if location[-2:] == ("id", 0) else location
    place = " ".join(f"item {part + 1}" if isinstance(part, int) else part for part in location)
    match error["type"]:
        case "extra_forbidden":
            problem = f"unknown key {location[-1]!r}; {suggest(location[-1], model.model_fields)}"
        case "missing":
            problem = f"{place} is missing" + "; a step has an op, an expr or a loop" * (location[-1] == "op")
        case "invalid_key":
            problem = f"{brief(error['input'])} is not an argument's name; write a decimal with a point, not a comma"
        case "model_type":
            problem = f"{place}: expected a mapping with id and op, got {brief(error['input'])}"
        case _:
            message = error["msg"].removeprefix("Value error, ")
            problem = f"{place}: {message[0].lower()}{message[1:]}, got {brief(error['input'])}"
    return location, problem
