import re

import numpy as np
import pytest

import opreg
from tests.helpers import ROOT
from tools import reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [pytest.param(block, id=page.stem) for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(registry, monkeypatch, code):
    monkeypatch.chdir(ROOT)
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_pipeline_examples_run(tmp_path, text):
    (tmp_path / "model.yaml").write_text(text)
    np.save(tmp_path / "depth.npy", np.ones((1000, 1)))
    job = opreg.load_pipeline(tmp_path / "model.yaml").prepare()
    results = job.run()
    assert {name: array.shape for name, array in results.items()} == {n: o.shape for n, o in job.outputs.items()}
    assert all(np.isfinite(array).all() for array in results.values())


@pytest.mark.parametrize("name", opreg.__all__)
def test_every_public_name_is_documented(name):
    assert any(re.search(rf"\b{name}\b", page.read_text("utf-8")) for page in PAGES)


def test_the_reference_is_what_the_specs_give():
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == reference.page() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
