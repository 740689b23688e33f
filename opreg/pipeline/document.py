"""Reading YAML 1.2 within limits, and pointing at its lines."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning

from opreg.errors import OpregError, PipelineError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 40
MAX_VALUES = 200_000
"""With each alias counted as all that it stands for."""
Location = tuple[str | int, ...]
QUOTE_IT = "Inside { } or [ ], put quotes around an expression that has a comma, a colon or a bracket"


def _parser() -> YAML:
    return YAML(typ="safe", pure=True)


@dataclass(frozen=True)
class Document:
    name: str
    source: bytes
    data: Any

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                source = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise PipelineError(f"{path}: cannot be read: {error.strerror}") from None
        return cls.parse(str(path), source)

    @classmethod
    def parse(cls, name: str, source: bytes) -> "Document":
        if len(source) > MAX_BYTES:
            raise PipelineError(f"{name}: is over the limit of {MAX_BYTES // 1024} KB; put large data in inputs")
        try:
            with warnings.catch_warnings(action="ignore", category=YAMLWarning):
                _screen(name, source)
                return cls(name, source, _parser().load(source))
        except MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = str(error.problem).replace(
                "character '\\t' that cannot start any token", "a tab; indent with spaces"
            )
            if "\N{NO-BREAK SPACE}".encode() in source:
                problem += " (the file holds a no-break space, which YAML does not count as a space)"
            elif problem.startswith("expected ',' or"):
                problem += f". {QUOTE_IT}"
            raise PipelineError(f"{name}{line}: invalid YAML: {problem}") from None
        except (YAMLError, ValueError, TypeError, AssertionError) as error:
            raise PipelineError(f"{name}: invalid YAML, or not UTF-8: {str(error).splitlines()[0]}") from None

    def error(self, location: Location, problem: str) -> PipelineError:
        """An error at the line of this place in the data, or of the nearest that encloses it."""
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            node = _parser().compose(self.source)
        line = node.start_mark.line if node else 0
        for part in location:
            if isinstance(node, nodes.SequenceNode) and isinstance(part, int):
                node = label = node.value[part]
            elif isinstance(node, nodes.MappingNode) and (found := [p for p in node.value if p[0].value == str(part)]):
                label, node = found[0]
            else:
                break
            line = label.start_mark.line
        return PipelineError(f"{self.name}:{line + 1}: {problem}")


class Site(NamedTuple):
    """The step or input that some work belongs to."""

    document: Document
    location: Location
    label: str

    def error(self, problem: object) -> PipelineError:
        """At the line of the keys with which the message starts, as in "rate: ..." or "next: S: ..."."""
        keys = re.findall(r"\w+", str(problem))[:2]
        return self.document.error((*self.location, *keys), f"{self.label}: {problem}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except PipelineError:
            raise
        except OpregError as error:
            raise self.error(error) from None


def _screen(name: str, source: bytes) -> None:
    """Refuse, before anything is built, what would be huge or be silently misread."""
    count = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in _parser().parse(source):
        where = f"{name}:{event.start_mark.line + 1}"
        if isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise PipelineError(f"{where}: the alias *{event.anchor} is inside its own anchor")
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = count - before
        elif isinstance(event, events.ScalarEvent):
            count += 1
            if event.style is None and re.fullmatch(r"[-+]?0[0-9]+", event.value):
                raise PipelineError(f"{where}: {event.value} is ambiguous; write no leading zero or thousands comma")
        if len(open_collections) > MAX_DEPTH:
            raise PipelineError(f"{where}: is nested deeper than the limit of {MAX_DEPTH}")
        if count > MAX_VALUES:
            raise PipelineError(
                f"{where}: with its aliases expanded, the file is over the limit of {MAX_VALUES:,} values"
            )
