import json

import pytest

from bot.model import Report
from bot.service.process import Finished
from bot.service.sweep import read_report
from tests.service.projects import CONFIG, DOCS, FAILS_ON_TWO, PASSING


def test_failure_is_reported_once_and_resolved_by_the_fix(service, hosted, repo):
    pull = hosted.open_pull(repo.commit(FAILS_ON_TWO), fork=True)
    failed = pull.wait_for_check()
    (comment,) = pull.comments
    assert failed.conclusion == "failure"
    assert [(a["path"], a["start_line"]) for a in failed.annotations] == [("tests/test_split.py", 4)]
    assert "test_split" in comment.body

    pull.push(repo.commit(PASSING))

    assert pull.wait_for_check().conclusion == "success"
    assert pull.comments == [comment]
    assert "Resolved" in comment.body
    assert failed.conclusion == "failure"


def test_tests_see_none_of_the_apps_secrets_and_a_clean_pull_gets_no_comment(
    github, service, hosted, repo, tmp_path, monkeypatch
):
    extra = {"RANKSWEEP_PASS_ENV": "DATA_ROOT", "DATA_ROOT": "/data", "CLOUD_KEY": "hunter2"}
    for name, value in (github.environment | extra).items():
        monkeypatch.setenv(name, value)
    service.restart(env=extra)
    test = f"""
        import json, os, pathlib

        def test_look():
            pathlib.Path({str(tmp_path / "seen")!r}).write_text(json.dumps([os.getcwd(), dict(os.environ)]))
        """

    pull = hosted.open_pull(repo.commit({"tests/test_look.py": test}))

    assert (pull.wait_for_check().conclusion, pull.comments) == ("success", [])
    folder, seen = json.loads((tmp_path / "seen").read_text())
    assert seen["DATA_ROOT"] == "/data"
    secrets = ["PRIVATE KEY", "DATABASE_URL", "hunter2", "Authorization", "ghs_", github.webhooks.secret]
    assert [secret for secret in secrets if secret in str(seen)] == []
    assert not (tmp_path / folder).exists()


def test_pull_request_cannot_loosen_its_own_review(service, hosted, repo):
    pull = hosted.open_pull(repo.commit({**PASSING, CONFIG: "counts: [1]\nexclude: tests/\n"}))

    assert "1 test on 1 and 2 devices" in pull.wait_for_check().title


def test_pull_request_that_breaks_the_config_fails(service, hosted, repo):
    check = hosted.open_pull(repo.commit({CONFIG: "budget: 60\ncuonts: [1]\n"})).wait_for_check()

    assert check.conclusion == "failure"
    assert f"{CONFIG}:2: unknown key `cuonts`; did you mean `counts`?" in check.summary


def test_broken_base_config_stops_every_review_but_that_of_its_repair(service, hosted, repo):
    hosted.set_branch("main", repo.commit({CONFIG: "counts: [1, 2]\nbudget: long\n"}))

    other = hosted.open_pull(repo.commit(DOCS)).wait_for_check()
    repair = hosted.open_pull(repo.commit({CONFIG: "budget: 60\n"})).wait_for_check()

    assert (other.conclusion, repair.conclusion) == ("failure", "success")
    assert f"{CONFIG}:2: `budget`" in other.summary
    assert "in this pull request is not valid" not in other.summary


def test_missing_dependency_is_not_green(service, hosted, repo):
    pull = hosted.open_pull(repo.commit({"tests/test_a.py": "import absent_package\ndef test_a(): pass\n"}))

    check = pull.wait_for_check()

    assert check.conclusion == "failure"
    assert "absent_package" in check.summary


def test_unrelated_history_is_not_green(service, hosted, repo):
    repo.git("checkout", "-q", "--orphan", "elsewhere")

    check = hosted.open_pull(repo.commit(DOCS)).wait_for_check()

    assert check.conclusion == "failure"
    assert "shares no history" in check.summary


@pytest.mark.parametrize(
    ("done", "why"),
    [
        (Finished(None, b"", ""), "stopped after 60 s"),
        (Finished(0, None, ""), "larger than 32 MiB"),
        (Finished(-9, b"", ""), "killed by signal 9"),
        (Finished(2, b"", "error: no such commit"), "status 2: error: no such commit"),
        (Finished(1, b"", "Traceback\n  File x\nMemoryError"), "status 1: MemoryError"),
        (Finished(0, b"{}", ""), "no report"),
        (Finished(1, Report(verdict="passed").model_dump_json().encode(), ""), "status 1"),
    ],
)
def test_review_that_breaks_could_not_check(done, why):
    report = read_report(done, 60, "a" * 40)

    assert report.verdict == "could-not-check"
    assert why in report.unchecked[0].why
