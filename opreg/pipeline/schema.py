"""The structure of a pipeline file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from opreg.pipeline.document import Document
from opreg.wording import brief, suggest


def _identifier(text: str) -> str:
    if not text.isidentifier():
        raise ValueError("a name has only letters, digits and _, and does not start with a digit")
    return text


Name = Annotated[str, AfterValidator(_identifier)]


class Step(BaseModel):
    """Its other keys are the op's arguments."""

    model_config = ConfigDict(extra="allow", strict=True)
    id: Name
    op: str


class PipelineFile(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    version: Literal[1]
    seed: int = Field(ge=0, lt=2**64)
    params: dict[Name, Any] | None = None
    inputs: dict[Name, str] | None = None
    steps: list[Step] = Field(min_length=1)
    outputs: list[str] | None = Field(default=None, min_length=1)


def validate(document: Document) -> PipelineFile:
    if not isinstance(document.data, dict):
        raise document.error((), f"expected a mapping with version, seed and steps, got {brief(document.data)}")
    try:
        return PipelineFile.model_validate(document.data)
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    location = error["loc"]
    place = " ".join(f"item {part + 1}" if isinstance(part, int) else part for part in location if part != "[key]")
    match error["type"]:
        case "extra_forbidden":
            problem = f"unknown key {location[-1]!r}; {suggest(location[-1], PipelineFile.model_fields)}"
        case "missing":
            problem = f"{place} is missing"
        case "invalid_key":
            problem = f"{brief(error['input'])} is not an argument's name; write a decimal with a point, not a comma"
        case "model_type":
            problem = f"{place}: expected a mapping with id and op, got {brief(error['input'])}"
        case _:
            message = error["msg"].removeprefix("Value error, ")
            problem = f"{place}: {message[0].lower()}{message[1:]}, got {brief(error['input'])}"
    raise document.error(location, problem)
