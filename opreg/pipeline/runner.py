"""Loading, checking and running a pipeline, whole or one chunk at a time."""

import functools
import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

from opreg.errors import PipelineError, SpecError
from opreg.faults import hopefully
from opreg.inputs import DenseInput, SparseInput
from opreg.pipeline import schema
from opreg.pipeline.checking import Checker
from opreg.pipeline.document import Document, Site
from opreg.pipeline.execution import Action, Arrays, Run, bind
from opreg.pipeline.program import Program
from opreg.pipeline.sources import Source, metadata, open_source
from opreg.pipeline.values import Window
from opreg.pipeline.venue import Venue
from opreg.spec import Output
from opreg.wording import brief, suggest

Overrides = Mapping[str, Any] | None
Progress = Callable[[int, int], object]
"""Called with the work that is done and all of it."""
MAX_PROGRAMS = 16


def _plain(value: Any) -> Any:
    """A param as YAML would give it."""
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


class Pipeline:
    """A parsed pipeline file. `params` and `inputs` replace the file's own; an input is a tensor or a path."""

    def __init__(self, document: Document, folder: Path) -> None:
        self.document, self.folder, self.file = document, folder, schema.validate(document)
        self._programs: dict[Hashable, tuple[Program, Action]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.document.name, self.document.source, self.folder)

    def check(self, *, params: Overrides = None, inputs: Overrides = None) -> dict[str, Output]:
        """The dtype and shape of every step, found without computing anything."""
        return self.prepare(params=params, inputs=inputs).steps

    def run(
        self,
        *,
        params: Overrides = None,
        inputs: Overrides = None,
        device: object = None,
        like: Any = None,
        progress: Progress | None = None,
    ) -> dict[str, Any]:
        """Compute the outputs, as tensors like the first given input or else `like`, on `device`."""
        return self.prepare(params=params, inputs=inputs).run(device=device, like=like, progress=progress)

    def prepare(self, *, params: Overrides = None, inputs: Overrides = None) -> "Job":
        """Open the inputs and check the steps."""
        return Job(self, params, inputs)

    def split(self, axis: str, params: Overrides = None, inputs: Overrides = None) -> "Split":
        """For computing parts of the axis that this param sizes, or of this input's first."""
        return Split(self.prepare(params=params, inputs=inputs), axis)

    def _checked(self, params: Mapping[str, Any], sources: Mapping[str, Source]) -> tuple[Program, Action]:
        described = []
        for name, source in sources.items():
            with _input_site(self.document, name).blamed():
                described.append(metadata(source))
        key = repr(params), *described
        if (found := self._programs.get(key)) is None:
            program = Checker(self.document, self.file, params).program(sources)
            if len(self._programs) >= MAX_PROGRAMS:
                self._programs.clear()
            found = self._programs[key] = program, bind(program.block, Window())
        return found


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _restore(name: str, source: bytes, folder: Path) -> Pipeline:
    return Pipeline(Document.parse(name, source), folder)


def _input_site(document: Document, name: str) -> Site:
    return Site(document, ("inputs", name), f"input {name!r}")


class Job:
    """A pipeline with its params and inputs settled, which has passed every check."""

    def __init__(self, pipeline: Pipeline, params: Overrides, inputs: Overrides) -> None:
        self.pipeline, file = pipeline, pipeline.file
        self._params = self._override("param", file.params, {name: _plain(v) for name, v in (params or {}).items()})
        paths = {name: pipeline.folder / path for name, path in (file.inputs or {}).items()}
        self._inputs, self._sources = self._override("input", paths, inputs), {}
        for name, given in self._inputs.items():
            with _input_site(pipeline.document, name).blamed():
                self._sources[name] = open_source(name, given)
        self.program, self._whole = pipeline._checked(self._params, self._sources)

    def _override(self, what: str, declared: Overrides, overrides: Overrides) -> dict[str, Any]:
        for name in (overrides or {}).keys() - (declared or {}).keys():
            raise PipelineError(
                f"{self.pipeline.document.name}: has no {what} {name!r}; {suggest(name, declared or ())}"
            )
        return {**(declared or {}), **(overrides or {})}

    def __getstate__(self) -> tuple[Any, ...]:
        # An open file's handle knows the version that was checked.
        return self.pipeline, self._params, self._inputs, self._files()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.pipeline, self._params, self._inputs, files = state
        self._sources = {name: files.get(name) or open_source(name, given) for name, given in self._inputs.items()}
        self.program, self._whole = self.pipeline._checked(self._params, self._sources)

    @property
    def steps(self) -> dict[str, Output]:
        return {name: value.output for name, value in self.program.steps.items()}

    @property
    def outputs(self) -> dict[str, Output]:
        return {name: value.output for name, value in self.program.outputs.items()}

    @property
    def peak_bytes(self) -> int:
        return self.program.block.peak_bytes(Window())

    @property
    def input_paths(self) -> list[Path]:
        return [source.path for source in self._files().values()]

    def _files(self) -> dict[str, DenseInput | SparseInput]:
        return {name: each for name, each in self._sources.items() if isinstance(each, DenseInput | SparseInput)}

    @property
    def resolved(self) -> dict[str, Any]:
        """The file's contents, with this job's params and inputs."""
        data = dict(self.pipeline.document.data)
        declared = self.pipeline.file.inputs or {}
        inputs = {name: self._origin(name, path) for name, path in declared.items()}
        return data | {key: value for key, value in (("params", self._params), ("inputs", inputs)) if value}

    def _origin(self, name: str, declared: str) -> str:
        given = self._inputs[name]
        if name not in self._files():
            return f"<a {type(given).__name__} given by the caller>"
        return declared if given == self.pipeline.folder / declared else os.fspath(given)

    def run(
        self, *, device: object = None, like: Any = None, progress: Progress | None = None, window: Window | None = None
    ) -> dict[str, Any]:
        venue, block, document = Venue(self._sources, device, like), self.program.block, self.pipeline.document
        run_block, inputs = self._whole if window is None else bind(block, window), {}
        for name, source in self._sources.items():
            with _input_site(document, name).blamed():
                inputs[name] = venue.opened(source)

        def attempt() -> Arrays:
            arrays: Arrays = {}
            run_block(arrays, Run(venue, inputs, progress and _counter(progress, block.work(window or Window()))))
            return arrays

        with venue.selected():
            return self._published(hopefully(attempt), venue)

    def _published(self, arrays: Arrays, venue: Venue) -> dict[str, Any]:
        outputs = {}
        for name, value in self.program.outputs.items():
            try:
                outputs[name] = venue.published(arrays[value])
            except SpecError as error:
                raise PipelineError(f"{self.pipeline.document.name}: output {name!r}: {error}") from None
        return outputs


def _counter(progress: Progress, total: int) -> Callable[[int], None]:
    done = 0

    def advance(work: int) -> None:
        nonlocal done
        done += work
        progress(done, total)

    return advance


class Split:
    """Computes any part of one axis, with the bytes that a whole run has there. It can be pickled."""

    def __init__(self, job: Job, axis: str) -> None:
        self.job, self.axis = job, axis
        program, name = job.program, job.pipeline.document.name
        usable = [key for key, each in program.named_axes.items() if any(self._places(Window(each)).values())]
        if axis not in usable:
            problem = f"{brief(axis)} is not a param or an input that sizes an output's axis"
            raise PipelineError(f"{name}: {problem}; {suggest(axis, usable)}")
        program.require_separable(axis)
        self.length, self.outputs = program.named_axes[axis].length, job.outputs
        self.axes = {key: next(iter(places), None) for key, places in self._places(self._window(0, 0)).items()}
        """Each output's chunked axis. One with None is whole, and the same in every chunk."""
        self.resolved, self.seed, self.series = job.resolved, job.pipeline.file.seed, program.series
        self.input_paths = job.input_paths

    def _places(self, window: Window) -> dict[str, list[int]]:
        return {name: window.places(value.axes) for name, value in self.job.program.outputs.items()}

    def _window(self, start: int, stop: int) -> Window:
        return Window(self.job.program.named_axes[self.axis], start, stop)

    def compute(self, part: slice, device: object = None) -> dict[str, Any]:
        span = range(self.length)[part]
        if span.step != 1:
            raise PipelineError(f"a chunk is a slice with step 1, got {part}")
        return self.job.run(device=device, window=self._window(span.start, span.start + len(span)))

    def peak_bytes(self, length: int) -> int:
        """For one chunk of this length."""
        return self.job.program.block.peak_bytes(self._window(0, min(length, self.length)))
