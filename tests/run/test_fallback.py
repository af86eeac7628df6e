import pytest

from bot.model import Platform
from bot.run.events import Finished
from bot.run.fallback import verified
from bot.run.results import Result


@pytest.mark.parametrize(
    ("platform", "count", "why"),
    [
        ("cuda", 4, ""),
        ("cuda", 2, "PyTorch ran on 2 devices, another count than was asked"),
        ("rocm", 4, "PyTorch's platform was rocm, not cuda"),
    ],
)
def test_a_pass_stands_only_on_the_devices_that_were_leased(platform, count, why):
    result = Result(
        status="passed", backends=[{"framework": "PyTorch", "platform": platform, "count": count}]
    )
    result = verified(Finished(event="finished", test="t", result=result), Platform.CUDA, 4).result
    assert (result.status, result.why, result.gap) == ("not-run" if why else "passed", why, bool(why))
