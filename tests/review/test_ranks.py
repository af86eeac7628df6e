"""Real ranks over gloo, on the project in tests/cases/ranks. Its tests all name one port."""

import socket
from contextlib import suppress

import pytest

from bot.model import Basis, Kind, Level, Status
from tests.projects import outcomes


@pytest.fixture(scope="module")
def report(reviewed):
    with socket.socket() as other_sweep:
        # If this fails, something else has the port, which does as well.
        with suppress(OSError):
            other_sweep.bind(("127.0.0.1", 29500))
        return reviewed("ranks")


def finding(report, name):
    (found,) = [each for each in report.findings if any(name in test for test in each.tests)]
    assert (found.evidence, found.level) == (Basis.REPRODUCED, Level.ERROR)
    return found


@pytest.mark.parametrize(
    ("name", "comment", "counts", "picture"),
    [
        (
            "log_on_first",
            "first only",
            (2, 4),
            "rank 0 waits in all_reduce at steps.py:9; rank 1 left before",
        ),
        ("epoch", "each batch", (4,), "0-1 wait in all_reduce at steps.py:14; ranks 2-3 wait in barrier at"),
        ("in_a_pool", "two stages", (4,), "in all_reduce at steps.py:20; ranks 2-3 raised at steps.py:19"),
        (
            "sum_shares",
            "uneven shares",
            (4,),
            "of 2 float32 at steps.py:25; ranks 2-3 wait in all_reduce of 1",
        ),
    ],
)
def test_a_hang_shows_what_each_rank_was_doing(report, name, comment, counts, picture):
    found = finding(report, name)
    assert (found.kind, found.failing_counts) == (Kind.HANG, counts)
    assert found.source.endswith(f"# {comment}")
    assert picture in found.message


def test_a_raise_that_leaves_nobody_waiting_is_a_failure_at_its_own_line(report):
    found = finding(report, "other_rank")
    assert (found.kind, found.failing_counts, found.passing_counts) == (Kind.FAILS_AT_SCALE, (4,), (2,))
    assert found.source.endswith("# only two")
    assert "KeyError: 2" in found.message


def test_rows_that_do_not_divide_are_indivisible(report):
    found = finding(report, "exchange")
    assert (found.kind, found.failing_counts, found.passing_counts) == (Kind.INDIVISIBLE, (4,), (2,))
    assert "axis 0 has size 6 and is split 4 ways" in found.message


@pytest.mark.parametrize(
    ("name", "comment", "words"),
    [
        ("gather_losses-device_id", "objects", "`all_gather_object`"),
        ("make_mask", "bare", 'a bare "cuda"'),
        ("use_first_gpu", "always the first", "several ranks give NCCL tensors on GPU 0"),
        ("bind_by_global_rank", "global", "the global rank is used as a device index"),
    ],
)
def test_a_rank_on_the_wrong_device(report, name, comment, words):
    found = finding(report, name)
    assert (found.kind, found.failing_counts) == (Kind.DEVICE_BINDING, (2, 4))
    assert found.source.endswith(f"# {comment}")
    assert words in found.message


@pytest.mark.parametrize(
    "case",
    ["gather_losses-visible", "bind_by_remainder-none", "bind_by_context-none", "bind_by_mesh-untouched"],
)
def test_other_ways_to_bind_a_device_are_sound(report, case):
    assert outcomes(report)[f"test_binding[{case}]"] == {2: Status.PASSED, 4: Status.PASSED}


def test_what_was_reproduced_is_not_also_suspected(report):
    assert len(report.findings) == 10


@pytest.mark.slow
def test_a_rank_whose_peers_nothing_starts_is_a_hang_that_needs_no_timeout(repo):
    test = """
        import torch, torch.distributed as dist

        def test_it():
            size = torch.cuda.device_count()
            dist.init_process_group("gloo", "tcp://127.0.0.1:1234", rank=0, world_size=size)
            dist.destroy_process_group()
    """
    # The budget would end before the timeout does.
    repo.write(
        {"test_it.py": test, ".github/ranksweep.yml": "budget: 100\ntest_timeout: 200\nprobe_counts: []"}
    )
    (found,) = repo.report("--counts", "1,2").findings
    assert (found.kind, found.line) == (Kind.HANG, 5)
    assert "rank 0 waits in init_process_group at test_it.py:5, and no other of its 2 ranks" in found.message


@pytest.mark.slow
def test_waits_that_gloo_hides_need_no_timeout(repo):
    under_torchrun = """
        import os, pytest, torch, torch.distributed as dist

        @pytest.fixture(autouse=True)
        def world():
            if not dist.is_initialized():
                dist.init_process_group("gloo", rank=int(os.environ["RANK"]))

        def test_all_are_refused_and_go_on():
            with pytest.raises(RuntimeError):
                dist.all_gather([torch.ones(1).long()] * dist.get_world_size(), torch.ones(1))
            dist.monitored_barrier()

        def test_only_the_root_is_refused():
            pieces = [*torch.ones(3).chunk(dist.get_world_size())]
            dist.scatter(torch.empty_like(pieces[0]), None if dist.get_rank() else pieces)

        def test_monitored():
            if dist.get_rank():
                dist.monitored_barrier()
    """
    spawned = """
        import torch, torch.distributed as dist

        def work(rank, size, store):
            dist.init_process_group("gloo", f"file://{store}", rank=0, world_size=size)

        def test_one_rank_twice(tmp_path):
            size = torch.cuda.device_count()
            torch.multiprocessing.spawn(work, (size, tmp_path / "store"), size)
    """
    # The budget would end before the timeout does.
    config = "budget: 70\ntest_timeout: 200\nprobe_counts: []"
    repo.write({"test_a.py": under_torchrun, "test_b.py": spawned, ".github/ranksweep.yml": config})
    found = {
        each.tests[0].rpartition("::")[2]: each.kind
        for each in repo.report("--counts", "1,2").findings
        if each.tests
    }
    assert found == {
        "test_only_the_root_is_refused": Kind.INDIVISIBLE,
        "test_monitored": Kind.HANG,
        "test_one_rank_twice": Kind.HANG,
    }
