import pytest

from tests.helpers import ROOT, python


def test_two_processes_draw_the_shards_of_one_tensor():
    pytest.importorskip("torch")
    printed = python(ROOT / "examples" / "sharded_init.py", GLOO_SOCKET_IFNAME=None)
    assert [line for line in printed.splitlines() if "equal" in line] == [
        "Shard(dim=0): the last process holds (150, 65); equal: True",
        "Shard(dim=1): the last process holds (301, 32); equal: True",
        "Replicate(): the last process holds (301, 65); equal: True",
    ]
