"""YAML pipelines: a seed and a list of ops."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opreg.pipeline.runner import Pipeline


def load_pipeline(path: str | os.PathLike[str]) -> "Pipeline":
    """Read a pipeline file. `.check()` infers its results, and `.run()` computes them."""
    # Here, so that `import opreg` does not pay for the YAML parser.
    from opreg.pipeline.document import Document
    from opreg.pipeline.runner import Pipeline

    return Pipeline(Document.read(Path(path)), Path(path).absolute().parent)
