import json

import pytest

from bot.model import Platform, Status
from bot.probe.protocol import Activity, Raised, RankState
from bot.run.failure import Failure, FailureKind
from bot.run.limits import interpret
from bot.run.results import RunResult
from bot.run.topology import Topology
from tests.projects import review

NO_MEMORY = "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 1 has a total capacity of 22.05 GiB"
NO_SEGMENT = (
    "NCCL error in: NCCLUtils.cpp:77, unhandled system error\nncclSystemError: System call failed.\n"
    "Last error:\nError while creating shared memory segment /dev/shm/nccl-x7Qp1a (size 9637888)"
)


def on_gpus(message, **more):
    failure = Failure(FailureKind.RAISED, "RuntimeError", message, **more)
    return interpret(RunResult(status=Status.FAILED, failure=failure), Topology(2), Platform.CUDA)


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (NO_MEMORY, "End what else uses"),
        ("HIP out of memory. Tried to allocate 2.00 GiB", "End what else uses"),
        ("ncclUnhandledCudaError\nLast error:\nCuda failure 2 'out of memory'", "End what else uses"),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes", "End what else uses"),
        (NO_SEGMENT, "--shm-size"),
        ("The NVIDIA driver on your system is too old (found version 11040)", "nvidia-smi"),
        ("CUDA error: uncorrectable ECC error encountered", "nvidia-smi"),
    ],
)
def test_a_hosts_trouble_is_a_gap_with_what_to_do(message, advice):
    result = on_gpus(message)
    assert (result.status, result.gap, result.failure) == (Status.NOT_RUN, True, None)
    assert advice in result.why


@pytest.mark.parametrize("message", ["Resource temporarily unavailable", "pipe: Too many open files"])
def test_more_groups_than_the_host_has_threads_for_are_a_gap(message):
    failed = RunResult(status=Status.FAILED, failure=Failure(FailureKind.RAISED, "RuntimeError", message))
    result = interpret(failed, Topology(8), Platform.CPU)
    assert (result.status, result.gap) == (Status.NOT_RUN, True)


def test_one_ranks_trouble_explains_the_others_errors():
    rank = RankState(7, 1, 2, "w", True, Activity.RAISED, None, Raised("OutOfMemoryError", NO_MEMORY))
    assert on_gpus("remote process exited", ranks=(rank,)).status is Status.NOT_RUN


@pytest.mark.parametrize("message", ["CUDA error: an illegal memory access", "Duplicate GPU detected"])
def test_the_changes_own_errors_stay(message):
    assert on_gpus(message).status is Status.FAILED


def test_neither_a_test_nor_a_suite_is_blamed(repo):
    test = f"from devices import count\ndef test_it():\n    assert count() == 1, {NO_MEMORY!r}"
    report = """echo '<testsuite><testcase name="it"/></testsuite>' > $RANKSWEEP_JUNIT"""
    command = f"if [ $RANKSWEEP_COUNT = 1 ]; then {report}; else echo '{NO_SEGMENT}'; exit 1; fi"
    config = {".github/ranksweep.yml": json.dumps({"downstream": [{"name": "ring", "command": command}]})}

    report = review(repo, config, {"test_it.py": test}, "--gpu", counts="1,2", RANKSWEEP_SIMULATED_GPUS="2")

    assert (report.verdict, report.findings) == ("could-not-check", ())
    gaps = {item.what.partition("::")[0]: item.why for item in report.unchecked if item.gap}
    assert "ran out of memory" in gaps["test_it.py"] and "/dev/shm" in gaps["downstream:ring"]
