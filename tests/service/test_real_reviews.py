"""From a webhook to the check, through the real `ranksweep check`: one test for each way of running it."""

import os
import re
import shutil
import textwrap
from dataclasses import replace

import pytest

from bot.model import Report
from bot.policy import Policy
from bot.sandbox.process import ProcessResult
from bot.service.local import read_report
from tests.projects import LOSSY
from tests.service.conftest import FAST
from tests.service.projects import BASE, CONFIG, DOCS, FAILS_ON_TWO, PASSING

ONE_COUNT = BASE[CONFIG].replace("[1, 2]", "[1]")
# Each run plants a file in the outcome cache, and skips with the number of them.
PLANTS = """
    import os, pathlib, uuid, pytest

    def test_plant():
        cache = pathlib.Path(os.environ["RANKSWEEP_CACHE"])
        cache.mkdir(exist_ok=True)
        (cache / f"{uuid.uuid4()}.planted").touch()
        pytest.skip(f"[{len(list(cache.glob('*.planted')))} planted]")
    """
DRAWS = """
    import uuid, pytest

    def test_draw():
        pytest.skip(f"drew {uuid.uuid4().hex}")
    """


@pytest.fixture
def service(real_service):
    return real_service


@pytest.fixture
def hosted(github, repo):
    return github.add_repository("acme/mixer", repo.root, repo.commit({CONFIG: ONE_COUNT}))


def test_sandboxed_tests_are_swept_and_see_none_of_the_apps_secrets(
    github, service, hosted, repo, tmp_path, monkeypatch
):
    hosted.set_branch("main", repo.commit(BASE))
    extra = {"RANKSWEEP_PASS_ENV": "DATA_ROOT", "DATA_ROOT": "/data", "CLOUD_KEY": "hunter2"}
    for name, value in (github.environment | extra).items():
        monkeypatch.setenv(name, value)
    (key := tmp_path / "app.pem").write_text(github.auth.private_key)
    service.restart(env=extra | {"RANKSWEEP_PRIVATE_KEY": "", "RANKSWEEP_PRIVATE_KEY_FILE": str(key)})
    secrets = ["PRIVATE KEY", "DATABASE_URL", "hunter2", "Authorization", "ghs_", github.webhooks.secret]
    test = f"""
        import os

        def test_look():
            assert os.environ["DATA_ROOT"] == "/data"
            assert not any(secret in str(os.environ) for secret in {secrets!r})
            assert not any(map(os.path.exists, [{str(key)!r}, {service.queue.engine.url.database!r}]))
        """

    pull = hosted.open_pull(repo.commit({"tests/test_look.py": test, **FAILS_ON_TWO}), fork=True)

    check = pull.wait_for_check()
    assert check.conclusion == "failure"
    assert [(mark["path"], mark["start_line"]) for mark in check.annotations] == [("tests/test_split.py", 4)]
    assert "test_split" in pull.comments[0].body and "test_look" not in check.summary
    ((first, *_),) = [job.outcome["report"]["tests"] for job in service.jobs]
    assert first == {"id": "tests/test_look.py::test_look", "outcomes": {"1": "passed", "2": "passed"}}
    assert os.listdir(github.folder / "cache/jobs") == []


@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_cancelling_a_review_kills_its_tests(service, hosted, repo, gate, sandbox):
    service.restart(env={"RANKSWEEP_SANDBOX": sandbox})
    pull = hosted.open_pull(repo.commit(gate.files))
    gate.wait_for_test()

    pull.close()

    assert pull.wait_for_check().conclusion == "cancelled"
    gate.wait_for_no_survivor()


def test_no_file_of_a_strangers_commit_is_run(service, hosted, repo, gate):
    gate.open()
    trace = textwrap.dedent(gate.files["tests/test_gate.py"]) + "\ntest_gate()\n"
    names = ["conftest.py", "sitecustomize.py", "bot/__init__.py", "bot/__main__.py", "tests/test_a.py"]

    pull = hosted.open_pull(repo.commit(dict.fromkeys(names, trace)), author="stranger", fork=True)

    check = pull.wait_for_check()
    assert (check.conclusion, gate.pids) == ("action_required", [])
    assert "by the rules alone" in check.title


@pytest.fixture
def no_bubblewrap(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    return {"PATH": str(tmp_path / "bin")}


def test_without_the_sandbox_only_the_rules_run_and_nothing_is_green(
    service, hosted, repo, gate, no_bubblewrap, tmp_path
):
    service.restart(env=no_bubblewrap)
    (tmp_path / "private.py").write_text(textwrap.dedent(LOSSY))
    (repo.root / "link.py").symlink_to(tmp_path / "private.py")
    gate.open()

    check = hosted.open_pull(repo.commit(gate.files | {"shares.py": LOSSY})).wait_for_check()

    assert (check.conclusion, check.title, gate.pids) == ("failure", "Could not check; 1 warning", [])
    assert "the sandbox cannot start: bwrap is not on PATH. Install bubblewrap" in check.summary
    assert [mark["path"] for mark in check.annotations] == ["shares.py"]


@pytest.mark.slow
def test_outcome_cache_lasts_between_pushes_in_the_sandbox_and_without_it(
    service, hosted, repo, no_bubblewrap
):
    def planted_and_drawn():
        summary = pull.wait_for_check().summary
        return re.findall(r"\[(\d) planted]", summary)[0], re.findall(r"drew (\w+)", summary)[0]

    pull = hosted.open_pull(repo.commit({"tests/test_plant.py": PLANTS, "tests/apart/test_draw.py": DRAWS}))
    planted, drawn = planted_and_drawn()
    assert planted == "1"

    pull.push(repo.commit({"tests/test_plant.py": PLANTS + "EDITED = 1\n"}))
    assert planted_and_drawn() == ("2", drawn)

    service.restart(env=no_bubblewrap | {"RANKSWEEP_SANDBOX": "Off"})
    listens = """
        from multiprocessing.connection import Listener

        def test_temporary_folder_is_short_enough_for_a_socket():
            Listener(family="AF_UNIX").close()
        """
    pull.push(repo.commit({"tests/test_plant.py": PLANTS + "EDITED = 2\n", "tests/test_socket.py": listens}))
    assert planted_and_drawn()[0] == "3"
    assert "no findings in 1 test" in pull.checks[-1].title and "test_socket" not in pull.checks[-1].summary


@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_review_past_its_time_could_not_check(service, hosted, repo, gate, sandbox):
    late = replace(FAST, overrun=0.25 - 3 * Policy().budget)
    service.restart(env={"RANKSWEEP_SANDBOX": sandbox}, timing=late)

    check = hosted.open_pull(repo.commit(gate.files)).wait_for_check()

    assert check.conclusion == "failure"
    assert "the review was stopped: it took more than 0.25 s" in check.summary


def test_environment_is_built_only_for_tests_and_the_rules_outlast_its_failure(service, hosted, repo):
    service.restart(env={"RANKSWEEP_PYTHON": "", "UV_OFFLINE": "1"})
    hosted.set_branch("main", repo.commit({CONFIG: "setup: echo no wheel today; false\n"}))

    no_tests = hosted.open_pull(repo.commit(DOCS | {"script.py": "print(1)\n"})).wait_for_check()
    tests = hosted.open_pull(repo.commit(PASSING | {"shares.py": LOSSY})).wait_for_check()

    assert (no_tests.conclusion, tests.conclusion) == ("success", "failure")
    assert "no wheel today" in tests.summary
    assert [mark["path"] for mark in tests.annotations] == ["shares.py"]


@pytest.mark.parametrize(
    ("done", "why"),
    [
        (ProcessResult(-9, b"", ""), "killed by signal 9"),
        (ProcessResult(2, b"", "error: no such commit"), "status 2: error: no such commit"),
        (ProcessResult(1, b"", "Traceback\n  File x\nMemoryError"), "status 1: MemoryError"),
        (ProcessResult(0, b"{}", ""), "no report"),
        (ProcessResult(1, Report(verdict="passed").model_dump_json().encode(), ""), "status 1"),
    ],
)
def test_review_that_breaks_could_not_check(done, why):
    report = read_report(done, "a" * 40)

    assert report.verdict == "could-not-check"
    assert why in report.unchecked[0].why
