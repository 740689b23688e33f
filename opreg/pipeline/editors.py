"""A JSON Schema of pipeline files, with which an editor completes and checks each op's arguments."""

import inspect
from typing import Any

from pydantic import TypeAdapter

from opreg.dtypes import BY_NAME
from opreg.loading import loaded_registry
from opreg.pipeline.calls import NOT_FOR_STEPS, is_step, takes_text
from opreg.pipeline.schema import PipelineFile
from opreg.spec import OpSpec

Schema = dict[str, Any]
_PARAM: Schema = {"type": "string", "description": "The name of a param"}
_EXPRESSION: Schema = {"type": ["number", "boolean", "string", "array"]}


def json_schema() -> Schema:
    """For the ops that are registered now, plugins' among them."""
    schema = PipelineFile.model_json_schema()
    specs = {name: spec for name, spec in sorted(loaded_registry().ops.items()) if is_step(spec)}
    step = schema["$defs"]["OpStep"]
    step["properties"]["id"] = {"type": ["string", "array"], "items": {"type": "string"}}
    step["properties"]["op"] = {"enum": list(specs)}
    step["allOf"] = [
        {"if": {"properties": {"op": {"const": name}}, "required": ["op"]}, "then": _step(spec)}
        for name, spec in specs.items()
    ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "opreg pipeline"}


def _step(spec: type[OpSpec]) -> Schema:
    fields = {name: field for name, field in spec.model_fields.items() if name not in NOT_FOR_STEPS}
    defaults = {name for name, declared in spec.inputs().items() if declared.default is not None}
    # A sparse input brings its other parts with it.
    required = [name for name, field in fields.items() if field.is_required() and name not in defaults]
    op = {"description": inspect.cleandoc(spec.__doc__ or "")}
    return {
        "properties": {"id": {}, "op": op, **{name: _argument(spec, name) for name in fields}},
        "required": required if spec.layout == "dense" else [],
        "additionalProperties": False,
    }


def _argument(spec: type[OpSpec], name: str) -> Schema:
    if declared := spec.inputs().get(name):
        values = f" whose values are {declared.domain.description}" if declared.domain else ""
        default: Schema = {} if declared.default is None else {"default": declared.default}
        return {**_EXPRESSION, "description": f"A number, list or expression{values}", **default}
    if name == "dtype":
        return {"anyOf": [{"enum": [dtype.name for dtype in spec.kernel_dtypes] or list(BY_NAME)}, _PARAM]}
    field = spec.model_fields[name]
    default = {"default": field.default} if isinstance(field.default, int | float | str) else {}
    if takes_text(spec, name):
        own = TypeAdapter(field.annotation or str).json_schema()
        return {"anyOf": [{} if "$defs" in own else own, _PARAM], **default}
    types = ["boolean", "string"] if field.annotation is bool else [*_EXPRESSION["type"], "object"]
    return {"type": types, "description": "A constant, or an expression of params", **default}
