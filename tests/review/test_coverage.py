"""Each changed function that depends on the topology is accounted for."""

import json

import pytest

from bot.github.posts import ReviewResult, check_result, comment_for
from bot.model import Level, Verdict
from bot.render import FORMATS
from bot.render.annotations import annotations
from bot.render.words import headline
from tests.conftest import Repo
from tests.projects import places, review

JAX = """
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P


    def place(rows):
        return jax.device_put(np.ones(rows), NamedSharding(Mesh(jax.devices(), ("data",)), P("data")))


    def average(grad, axis=None):
        return grad if axis is None else jax.lax.psum(grad, axis)


    def untested(grad):
        return jax.lax.pmean(grad, "data")


    def skipped_above_one():
        return jax.device_count() * 2


    def expected_to_fail_above_one():
        return jax.device_count() * 3


    def needs_data(path):
        return np.load(path) / jax.device_count()


    def unjudged():
        jax.device_put(np.ones(8), NamedSharding(Mesh(jax.devices(), ("data",)), P("data")))


    def slug(title):
        return title.lower()


    def rows_each(rows, world_size):
        return -(-rows // world_size)


    def mesh_of(devices):
        return Mesh(devices, ("data",))
"""
JAX_TESTS = """
    import jax
    import pytest
    import on_jax

    def test_place():
        assert on_jax.place(8).sum() == 8

    def test_average():
        assert on_jax.average(3) == 3

    @pytest.mark.skipif(jax.device_count() > 1, reason="one device")
    def test_skips():
        assert on_jax.skipped_above_one() == 2

    @pytest.mark.xfail(jax.device_count() > 1, reason="one device")
    def test_xfails():
        assert on_jax.expected_to_fail_above_one() == 3

    def test_lfs():
        assert on_jax.needs_data("rows.npy").size

    def test_runs():
        on_jax.unjudged()

    def test_given_one():
        assert on_jax.rows_each(5, 1) == 5 and on_jax.mesh_of(jax.devices()[:1])
"""
TORCH = """
    import torch
    import torch.distributed as dist


    def total(x):
        dist.all_reduce(x)
        return x


    def mean(x):
        if dist.is_initialized() and dist.get_world_size() > 1:
            dist.all_reduce(x)
        return x


    def in_a_group_of_one(x):
        dist.broadcast(x, 0)
        return x
"""
TORCH_TESTS = """
    import torch
    import torch.distributed as dist
    import on_torch

    def rank(number, size, store):
        dist.init_process_group("gloo", f"file://{store}", rank=number, world_size=size)
        assert (on_torch.total if size > 1 else on_torch.in_a_group_of_one)(torch.ones(1)) == size
        dist.destroy_process_group()

    def test_two(tmp_path):
        torch.multiprocessing.start_processes(rank, (2, tmp_path / "store"), 2, start_method="fork")

    def test_one(tmp_path):
        rank(0, 1, tmp_path / "store")

    def test_alone():
        assert on_torch.mean(torch.ones(1)) == 1
"""
SHARES = "def share(rows, world_size):\n    return -(-rows // world_size)\n"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    tests = {"test_jax.py": JAX_TESTS, "test_torch.py": TORCH_TESTS, "rows.npy": "version https://git-lfs"}
    change = {"on_jax.py": JAX, "on_torch.py": TORCH}
    return review(Repo(tmp_path_factory.mktemp("coverage") / "repo"), tests, change, counts="1,2")


@pytest.mark.parametrize(
    ("name", "devices", "gap"),
    [
        ("place", 2, ""),
        ("total", 2, ""),
        ("average", 2, "a branch on line 11 never ran; add a test that runs that on all the devices"),
        ("untested", 0, "no test ran it; add a test"),
        ("skipped_above_one", 1, "line 19 ran only on one device, as in test_jax.py::test_skips"),
        ("expected_to_fail_above_one", 1, "line 23 ran only on one device"),
        ("needs_data", 1, "line 27 ran only in tests that did not pass, such as test_jax.py::test_lfs"),
        ("unjudged", 2, "no test of it asserts a value"),
        ("rows_each", 1, "line 39 ran only on one device"),
        ("mesh_of", 1, "line 43 ran only on one device"),
        ("mean", 1, "in a process group with a rank for each device"),
        ("in_a_group_of_one", 1, "line 17 ran only on one device"),
    ],
)
def test_a_function_has_a_gap_unless_it_ran_on_several_devices_and_was_judged(report, name, devices, gap):
    (found,) = (each for each in report.coverage if each.name == name)
    assert (found.devices, bool(found.gap)) == (devices, bool(gap))
    assert gap in found.gap
    assert bool(gap) == any(item.gap and item.what == found.label for item in report.unchecked)


def test_every_format_leads_with_the_coverage_and_marks_the_lines(report):
    lead = "Partly checked: 3 of 12 changed functions ran on up to 2 devices; no findings in "
    assert (report.verdict, headline(report)[: len(lead)]) == (Verdict.PARTLY_CHECKED, lead)
    assert all(lead in FORMATS[name](report) for name in ("text", "markdown", "sarif"))
    assert "::notice file=on_jax.py,line=11,endLine=11,title=not checked::average: " in annotations(report)
    assert len(json.loads(FORMATS["sarif"](report))["runs"][0]["results"]) == 10
    check = check_result(ReviewResult(report=report))
    assert (check.conclusion, [each.annotation_level for each in check.annotations]) == (
        "neutral",
        ["notice"] * 10,
    )
    assert not comment_for(ReviewResult(report=report)).wanted


def test_a_test_that_is_broken_at_every_count_says_where(report):
    (item,) = (each for each in report.unchecked if each.what == "test_jax.py::test_lfs")
    assert (
        item.gap and item.why.startswith("it passes at no count: ") and item.why.endswith(" at on_jax.py:27")
    )


def test_a_team_can_fail_on_gaps_and_a_count_given_as_a_number_closes_one(repo):
    report = review(repo, {".github/ranksweep.yaml": "fail_on_gaps: true"}, {"shares.py": SHARES})
    assert headline(report).startswith("Failed for gaps: 0 of 1 changed function ran on more than one device")
    assert comment_for(ReviewResult(report=report)).wanted
    repo.write({"test_it.py": "from shares import share\n\ndef test_it():\n    assert share(5, 4) == 2\n"})
    report = repo.report("--counts", "1,2")
    assert (report.verdict, report.coverage[0].devices) == (Verdict.PASSED, 4)


def test_a_change_that_has_nothing_to_do_with_devices_stays_green(repo):
    report = review(repo, {"on_jax.py": JAX}, {"on_jax.py": JAX.replace("lower", "upper")})
    assert (report.verdict, report.coverage) == (Verdict.PASSED, ())


@pytest.mark.parametrize("how", ["skip", "xfail", "exit"])
def test_a_test_that_ends_above_one_device_is_no_pass_there(repo, how):
    test = f"""
        import pytest
        from devices import count

        def test_it():
            if count() > 1:
                pytest.{how}("one device")
    """
    report = review(repo, {}, {"test_it.py": test})
    assert report.verdict in (Verdict.PARTLY_CHECKED, Verdict.COULD_NOT_CHECK)
    assert "4 devices" not in headline(report)


@pytest.mark.parametrize(
    "home",
    [
        "",
        "packages/core/python/",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("src/", "python/")),
    ],
)
def test_the_checkouts_package_runs_and_not_an_installed_copy(repo, tmp_path, home):
    for name, text in {"__init__.py": "", "limit.py": "MOST = 8", "_built.py": ""}.items():
        (tmp_path / "site/pkg").mkdir(parents=True, exist_ok=True)
        (tmp_path / "site/pkg" / name).write_text(text)
    test = """
        from devices import count
        from pkg import _built, limit

        def test_it():
            assert count() <= limit.MOST
    """
    base = {f"{home}pkg/__init__.py": "", f"{home}pkg/limit.py": "MOST = 8", "tests/test_it.py": test}
    test = test if "python" in home else test.replace("_built, ", "")
    report = review(
        repo,
        base | {"tests/test_it.py": test},
        {f"{home}pkg/limit.py": "MOST = 2"},
        PYTHONPATH=str(tmp_path / "site"),
    )
    assert places(report) == [(Level.ERROR, f"{home}pkg/limit.py:1")]


def test_a_failure_whose_error_varies_is_a_finding_if_one_device_never_has_it(repo, tmp_path):
    test = f"""
        from devices import count

        def test_it():
            if count() > 1:
                with open({str(tmp_path / "runs")!r}, "a") as runs:
                    runs.write("x")
                    raise [KeyError, IndexError, EOFError][runs.tell() % 3]
    """
    (found,) = review(repo, {}, {"test_it.py": test}, counts="1,2,4").findings
    assert (found.level, found.failing_counts) == (Level.ERROR, (2, 4))
    assert "The error varies from run to run" in found.message


def test_two_faults_behind_one_assertion_helper_are_two_findings(repo):
    test = """
        import one, other

        def assert_same(a, b):
            assert a == b

        def test_one():
            assert_same(one.size(), 1)

        def test_other():
            assert_same(other.size(), 1)
    """
    library = "from devices import count\n\ndef size():\n    return count()\n"
    report = review(repo, {}, {"one.py": library, "other.py": library, "test_it.py": test})
    assert places(report) == [(Level.ERROR, "test_it.py:7"), (Level.ERROR, "test_it.py:10")]


def test_a_suppression_and_a_pin_that_the_change_adds_are_shown_first(repo):
    test = "from devices import count\n\ndef test_it():\n    assert count() == 1"
    old = {"other.py": "x = 1  # ranksweep: ignore[hang]\n"}
    change = {
        "test_it.py": f"{test}  # ranksweep: ignore[fails-at-scale] `@all`\n",
        "conftest.py": "import os\nos.environ['JAX_NUM_CPU_DEVICES'] = '1'\n",
        "other.py": f"y = 2\n{old['other.py']}",
    }
    report = review(repo, old, change)
    assert [(each.kind, each.path, each.line, each.hides) for each in report.overrides] == [
        ("pin", "conftest.py", 2, False),
        ("suppression", "test_it.py", 4, True),
    ]
    assert "conftest.py:2" in FORMATS["text"](report).splitlines()[1]
    comment = comment_for(ReviewResult(report=report))
    assert (
        comment.wanted and "which hides a finding: `test_it.py:4` `` assert" in comment.text.split("\n\n")[1]
    )


@pytest.mark.parametrize(("counts", "after_a_cache"), [("1,2", 1), ("1,2,4", 4)])
def test_a_test_is_not_credited_with_the_devices_that_an_earlier_one_asked_for(repo, counts, after_a_cache):
    function = "def {}(devices):\n    return jax.sharding.Mesh(devices, ('data',))\n"
    names = ("asking", "later", "by_fixture", "after_fixture", "cached")
    test = """
        import functools, jax, pytest
        from meshes import *
        devices = functools.cache(jax.devices)
        @pytest.fixture(scope="module")
        def shared(): return jax.devices()
        def test_asking(): assert asking(devices())
        def test_later(): assert later([jax.devices()[0]])
        def test_first_with_fixture(shared): pass
        def test_by_fixture(shared): assert by_fixture(shared)
        def test_after_fixture(): assert after_fixture([jax.devices()[0]])
        def test_cached(): assert cached(devices())
    """
    source = "import jax\n" + "".join(map(function.format, names))
    report = review(repo, {"test_it.py": test}, {"meshes.py": source}, counts=counts)
    most = int(counts[-1])
    devices = dict(zip(names, (most, 1, most, 1, after_a_cache), strict=True))
    assert {each.name: each.devices for each in report.coverage} == devices
    assert {each.name for each in report.coverage if each.gap} == {
        name for name in names if devices[name] == 1
    }
