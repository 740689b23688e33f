"""The exceptions that opreg raises."""


class OpregError(Exception):
    """The base of every opreg error."""


class SpecError(OpregError, ValueError):
    """A call does not fit its op's spec."""


class DomainError(SpecError):
    """A value is outside an op's domain. `position` is the first such index of the result, or of a sparse part."""

    def __init__(self, message: str, position: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.position = position


class Unordered(DomainError):
    """A sparse array's coordinates are not in row-major order, and so may repeat."""


class Traced(Exception):
    """Tells the dispatcher that a call is for JAX to handle. Callers never see it."""


class KernelNotFound(OpregError):
    """No usable kernel exists for an op, backend and dtype."""


class PluginError(OpregError):
    """A plugin or a registration is faulty."""


class PipelineError(OpregError):
    """A pipeline file is invalid, or one of its steps failed."""
