import pytest

from bot.model import Platform, Status
from bot.probe.protocol import Backend
from bot.run.limits import interpret
from bot.run.results import RunResult
from bot.run.topology import Topology


@pytest.mark.parametrize(
    ("platform", "count", "why"),
    [
        ("cuda", 4, ""),
        ("cuda", 2, "PyTorch ran on 2 devices, another count than was asked"),
        ("rocm", 4, "PyTorch's platform was rocm, not cuda"),
    ],
)
def test_a_pass_stands_only_on_the_devices_that_were_leased(platform, count, why):
    passed = RunResult(status=Status.PASSED, backends=(Backend("torch", platform, count),))
    result = interpret(passed, Topology(4), Platform.CUDA)
    assert (result.status, result.why, result.gap) == ("not-run" if why else "passed", why, bool(why))
