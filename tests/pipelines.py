import json
from pathlib import Path

from opreg.pipeline.document import Document
from opreg.pipeline.runner import Pipeline


def load(steps, **others):
    """A pipeline from Python's data, all on line 1."""
    text = json.dumps({"version": 1, "seed": 1, "steps": steps, **others}, ensure_ascii=False)
    return Pipeline(Document.parse("model.yaml", text.encode()), Path.cwd())
