"""What a spawned rank is told on two hosts of two devices. Real ranks are in tests/review."""

import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bot.model import Location
from bot.probe import variables
from bot.probe.frameworks.torch.cuda.binding import BindingChecker
from bot.probe.frameworks.torch.cuda.devices import Devices
from bot.probe.ranks.spawned import SpawnedRanks


@pytest.fixture
def last_rank():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "CUDA_VISIBLE_DEVICES"):
            patch.delenv(name, raising=False)
        patch.setattr(variables, "_listeners", [])
        for name in ("__getitem__", "__iter__", "__delitem__"):
            patch.setattr(type(os.environ), name, getattr(type(os.environ), name))
        job, project = SimpleNamespace(hosts=2, local_count=2), Mock(path=lambda filename: None)
        SpawnedRanks(Mock(job=job, project=project, monitor=SimpleNamespace(rank=3)))
        yield


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({}, "1"),
        ({"LOCAL_RANK": "3", "CUDA_VISIBLE_DEVICES": "1"}, "1"),
        ({"LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, "1"),
        ({"LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": "3"}, "0"),
        ({"CUDA_VISIBLE_DEVICES": "3"}, None),
    ],
)
def test_a_rank_that_sees_only_its_own_device_keeps_the_first_index(last_rank, given, told):
    os.environ.update(given)
    found = os.environ.get("LOCAL_RANK")
    for name in given:
        del os.environ[name]
    assert found == told


def test_a_variable_that_was_never_set_can_be_removed_once_it_is_told(last_rank):
    assert os.environ.pop("LOCAL_WORLD_SIZE", None) == "2"
    with pytest.raises(KeyError):
        del os.environ["NO_SUCH_VARIABLE"]


@pytest.mark.parametrize(("visible", "count"), [("0,1,2,3", 2), ("3", 1)])
def test_the_project_counts_the_devices_of_its_host_that_it_can_see(monkeypatch, visible, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    devices = Devices(4, Mock(stack=lambda: (Location("library.py", 1),)), Mock(), Mock())
    devices.on_own_host = lambda: 2
    assert devices.count() == count


def test_a_program_that_spawns_its_ranks_may_still_take_the_global_rank_for_a_device(last_rank):
    channel = Mock(project=Mock(stack=lambda: (Location("library.py", 1),)))
    binding = BindingChecker(channel)
    binding.indexed(binding.mark(3), 3, exists=True)
    assert not channel.send.called
