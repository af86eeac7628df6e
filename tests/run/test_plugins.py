"""What projects have pytest do. The conftest.py does as the plugins that it names."""

import pytest

from bot.model import Status
from bot.policy import Policy
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry
from tests.conftest import Repo
from tests.projects import COUNT
from tests.run.running import statuses, survey

CONFTEST = """
    import collections, marshal, os, pytest

    Settings, passed = collections.namedtuple("Settings", "timeout method"), set()

    # pytest-xdist, with no option for it
    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(config):
        config.option.dist, config.option.tx = "load", ["popen"]

    # pytest-timeout
    class Hooks:
        @pytest.hookspec(firstresult=True)
        def pytest_timeout_set_timer(self, item, settings): ...

    def pytest_addhooks(pluginmanager):
        pluginmanager.add_hookspecs(Hooks)

    def pytest_timeout_set_timer(item, settings):
        return (lambda: os._exit(1)) if settings.method == "thread" else lambda: pytest.fail("Timeout >1s")

    @pytest.fixture
    def expire(request):
        return request.config.hook.pytest_timeout_set_timer(item=request.node, settings=Settings(1, "thread"))

    def pytest_runtest_logreport(report):
        # pytest-forked
        marshal.dumps({**vars(report), "longrepr": None, "_id": None})
        # pytest-dependency
        passed.update([report.head_line] * (report.when == "call" and report.passed))

    def pytest_runtest_setup(item):
        if item.name == "test_second" and "test_first" not in passed:
            pytest.skip("it depends on test_first")
"""
TESTS = """
    import pytest
    from devices import count

    def test_first(): pass
    def test_second(): assert count()
    def test_fails(): assert count() < 4
    def test_slow(expire): count() < 4 or expire()

    @pytest.mark.parametrize("size", [lambda: 2, lambda: 4], ids=str)
    def test_named_by_address(size): assert count() <= size()
"""
PASSED, FAILED = Status.PASSED, Status.FAILED


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("plugins") / "repo")
    repo.write({"conftest.py": CONFTEST, "devices.py": COUNT, "test_it.py": TESTS})
    policy = Policy(counts=(1, 2, 4), pytest_args=("-p", "xdist.plugin"))
    return survey(repo.root, [PytestEntry("test_it.py")], policy, seconds=30)


def test_a_failure_is_reported_in_full_by_a_plugin_that_serialises_reports(grid):
    failure = grid.row("test_it.py::test_fails")[Topology(4)].failure
    assert (failure.summary, failure.frames[-1].line) == ("AssertionError: assert 4 < 4", 6)


def test_a_test_that_the_projects_time_limit_ends_has_not_crashed(grid):
    assert statuses(grid)["test_it.py::test_slow"] == [PASSED, PASSED, Status.TIMED_OUT]


def test_a_test_is_not_skipped_because_the_one_that_it_depends_on_ran_once(grid):
    assert statuses(grid)["test_it.py::test_second"] == [PASSED] * 3


def test_an_id_has_no_address_that_differs_between_processes(grid):
    assert {test.partition("[")[2]: row for test, row in statuses(grid).items() if "[" in test} == {
        "<function <lambda> #0>]": [PASSED, PASSED, FAILED],
        "<function <lambda> #1>]": [PASSED] * 3,
    }
