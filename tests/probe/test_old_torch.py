from types import SimpleNamespace

import pytest

from bot.probe.old_torch import is_old, refuse_ranks


@pytest.mark.parametrize(
    ("version", "old"),
    [("1.13.1+cu117", True), ("2.3.1", True), ("2.4.0a0+git3bcc3cd", False), ("2.13.0+cpu", False)],
)
def test_versions_are_compared_as_numbers(version, old):
    assert is_old(SimpleNamespace(__version__=version)) is old


def test_joining_a_group_says_which_version_it_takes():
    c10d = SimpleNamespace(init_process_group=pytest.fail)
    torch = SimpleNamespace(
        __version__="2.1.2",
        distributed=SimpleNamespace(init_process_group=pytest.fail, distributed_c10d=c10d),
    )
    reasons = []
    refuse_ranks(torch, SimpleNamespace(needs_gpu=reasons.append))
    torch.distributed.init_process_group("gloo", rank=0)
    assert reasons == ["ranks are simulated from PyTorch 2.4 on, and this is 2.1.2"]
