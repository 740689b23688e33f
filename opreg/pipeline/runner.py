"""Loading, checking and running a pipeline."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opreg.arguments import Argument, resolve_device
from opreg.dispatcher import dispatch
from opreg.errors import OpregError, PipelineError
from opreg.key import Key
from opreg.pipeline import files, schema
from opreg.pipeline.checking import CheckedStep, check_steps
from opreg.pipeline.document import Document
from opreg.placement import place
from opreg.spec import Output
from opreg.wording import suggest

Overrides = Mapping[str, Any] | None


@dataclass(frozen=True)
class _Source:
    value: Any
    held: Output
    given: Argument | None
    """None for an array from a file."""


class Pipeline:
    """A parsed pipeline file. `params` and `inputs` replace the file's own; an input is a tensor or a path."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = Path(path).absolute().parent
        self._document = Document.read(Path(path))
        self._file = schema.validate(self._document)
        self._keys = {step.id: Key(self._file.seed).fold_in(step.id) for step in self._file.steps}

    @property
    def outputs(self) -> list[str]:
        """The steps that a run returns: all of them, unless the file lists some."""
        return list(dict.fromkeys(self._file.outputs or self._keys))

    def check(self, *, params: Overrides = None, inputs: Overrides = None) -> dict[str, Output]:
        """The dtype and shape of every step, found without computing anything."""
        return {step.id: step.result for step in self._check(params, self._open(inputs))}

    def run(
        self, *, params: Overrides = None, inputs: Overrides = None, device: object = None, like: Any = None
    ) -> dict[str, Any]:
        """Compute the outputs, as tensors like `like` or the first given input, on `device`."""
        sources = self._open(inputs)
        steps = self._check(params, sources)
        given = [source.given for source in sources.values() if source.given and not source.given.literal]
        requested = None if device is None else resolve_device(device)
        placement = place(given, [], None if like is None else Argument.describe("like", like), requested)
        like = sources[given[0].name].value if given else like
        values = {}
        for name, source in sources.items():
            try:
                values[name] = source.value if source.given else files.transfer(source.value, source.held, placement)
            except OpregError as error:
                raise self._document.error(("inputs", name), f"input {name!r}: {error}") from error

        last_use = {name: step.id for step in steps for name in (step.id, *step.references.values())}
        outputs = dict.fromkeys(self.outputs)
        for index, step in enumerate(steps):
            arguments = step.constants | {name: values[source] for name, source in step.references.items()}
            if step.spec.random:
                arguments["rng"] = self._keys[step.id]
            try:
                values[step.id] = dispatch(step.spec.name, **arguments, device=device, like=like)
            except (OpregError, MemoryError) as error:
                raise self._document.error(("steps", index), f"step {step.id!r}: {error}") from error
            for name in {step.id, *step.references.values()}:
                if last_use[name] == step.id and name not in outputs:
                    del values[name]
        return {name: values[name] for name in outputs}

    def _check(self, params: Overrides, sources: Mapping[str, _Source]) -> list[CheckedStep]:
        settings = self._override("param", self._file.params, params)
        return check_steps(
            self._document, self._file, settings, {name: source.held for name, source in sources.items()}
        )

    def _open(self, inputs: Overrides) -> dict[str, _Source]:
        paths = {name: self._folder / path for name, path in (self._file.inputs or {}).items()}
        sources = {}
        for name, value in self._override("input", paths, inputs).items():
            try:
                if isinstance(value, str | os.PathLike):
                    sources[name] = _Source(*files.open_npy(Path(value)), None)
                else:
                    argument = Argument.describe(name, value)
                    sources[name] = _Source(value, Output(argument.layout.dtype, argument.layout.shape), argument)
            except OpregError as error:
                raise self._document.error(("inputs", name), f"input {name!r}: {error}") from None
        return sources

    def _override(self, what: str, declared: Overrides, overrides: Overrides) -> dict[str, Any]:
        for name in (overrides or {}).keys() - (declared or {}).keys():
            raise PipelineError(f"{self._document.name}: has no {what} {name!r}; {suggest(name, declared or ())}")
        return {**(declared or {}), **(overrides or {})}
