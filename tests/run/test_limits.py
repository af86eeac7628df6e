import pytest

from bot.model import Platform, Status
from bot.probe.protocol import Backend, Capabilities, Capability
from bot.run.failure import Failure, FailureKind
from bot.run.limits import interpret
from bot.run.results import RunResult
from bot.run.self_tests import unless_unproven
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


@pytest.mark.parametrize(
    ("lacking", "observed", "status"),
    [
        (Capability.COUNT, {}, "not-run"),
        (Capability.COUNT, {"backends": (Backend("jax", "cpu", 4),)}, "passed"),
        (Capability.COUNT_QUERIES, {"count_independent": True}, "not-run"),
        (Capability.COUNT_QUERIES, {}, "passed"),
        (Capability.VALUES, {"count_independent": True}, "passed"),
    ],
)
def test_a_pass_is_taken_back_if_it_rests_on_a_hook_that_is_missing(lacking, observed, status):
    jax = Capabilities("jax", "1.0", frozenset([lacking]))
    assert unless_unproven(RunResult(status=Status.PASSED, capabilities=(jax,), **observed)).status == status


@pytest.mark.parametrize(
    ("kind", "message", "why"),
    [
        ("OSError", "[Errno 12] Cannot allocate memory", "ran out of memory"),
        ("ProcessExitedException", "process 5 terminated with signal SIGKILL", "for lack of memory"),
        ("RuntimeError", "DataLoader worker (pid 7) is killed by signal: Killed. ", "for lack of memory"),
        ("BlockingIOError", "[Errno 11] Resource temporarily unavailable", "no more threads"),
        ("OSError", "[Errno 28] No space left on device", "disk"),
        ("RuntimeError", "It is possible that dataloader's workers are out of shared memory.", "/dev/shm"),
        ("ProcessExitedException", "process 5 terminated with signal SIGSEGV", ""),
    ],
)
def test_a_host_that_has_too_little_for_many_ranks_is_no_finding(kind, message, why):
    failed = RunResult(status=Status.FAILED, failure=Failure(FailureKind.RAISED, kind, message))
    result = interpret(failed, Topology(8), Platform.CPU)
    assert (result.status, why in result.why) == ("not-run" if why else "failed", True)
