from concurrent.futures import ThreadPoolExecutor

import pytest

from opreg.arithmetic.precision import single
from opreg.errors import PluginError
from opreg.plugins.shared import cache
from opreg.plugins.shared.binding import link
from tests.helpers import python

DRAW = "import sys, opreg; print(opreg.uniform(rng=1), 'numba' in sys.modules)"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_racing_processes_leave_one_entry_that_spares_the_next_the_compiler(folder):
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(python, [DRAW] * 3))
    value, compiled = python(DRAW).split()
    assert compiled == "False"
    assert {output.split()[0] for output in outputs} == {value}
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.fetch(["key"], lambda: b"code")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.fetch(["key"], lambda: b"rebuilt") == b"rebuilt"
    assert cache.fetch(["key"], pytest.fail) == b"rebuilt"


def test_an_entry_under_another_s_name_is_rebuilt(folder):
    cache.fetch(["one"], lambda: b"one")
    cache.fetch(["two"], lambda: b"two")
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    assert [cache.fetch([key], key.encode) for key in ("one", "two")] == [b"one", b"two"]


def test_a_home_that_cannot_be_written(tmp_path):
    # Permissions would not stop root, but nobody can make a folder inside a file.
    (tmp_path / "home").touch()
    output = python(DRAW, HOME=str(tmp_path / "home"), OPREG_CACHE_DIR=None, XDG_CACHE_HOME=None)
    assert output.split() == [python(DRAW).split()[0], "True"]


def test_a_folder_that_anyone_can_write_is_not_trusted(folder):
    cache.fetch(["key"], lambda: b"planted")
    folder.chmod(0o777)
    assert cache.fetch(["key"], lambda: b"own") == b"own"


SAMPLER = """
import opreg
from helper import value
from opreg.arithmetic.precision import DOUBLE
from opreg.laws import Regime
from opreg.samplers import Sampler

@opreg.register_op
class Constant(Sampler):
    name = "constant"
    def law(self):
        return (Regime(lambda words: (True, value()), DOUBLE),)

print(opreg.dispatch("constant"))
"""


def test_an_edit_to_a_helper_in_another_file_is_never_missed(folder, tmp_path):
    for number in ("1.5", "2.5"):
        (tmp_path / "helper.py").write_text(f"NUMBER = {number}\ndef value():\n    return NUMBER\n")
        assert python(SAMPLER, PYTHONPATH=str(tmp_path), PYTHONDONTWRITEBYTECODE="1") == number


def test_the_digest_covers_closures_code_and_precision():
    def scaled(factor):
        def inner(x):
            return x * factor

        return lambda x: inner(x)

    functions = [scaled(0.1), scaled(0.1 + 2e-17), scaled(1), single(scaled(0.1)), lambda x: x + 1, lambda x: x - 1]
    assert len({link(function).digest for function in functions}) == len(functions)
    assert link(scaled(0.1)).digest == link(scaled(0.1)).digest


def test_what_the_digest_could_not_follow_is_refused():
    with pytest.raises(PluginError, match="uses a module"):
        link(lambda x: pytest.version_tuple)
