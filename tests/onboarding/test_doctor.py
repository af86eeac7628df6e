import os
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from bot.actions import workflow_text
from bot.github.redelivery import DeliveryAttempt
from bot.onboarding import credentials
from bot.onboarding.doctor import host
from bot.onboarding.doctor.app import diagnose_deliveries
from bot.onboarding.doctor.host import check_database
from bot.onboarding.doctor.result import DoctorStatus, ok
from bot.policy import CONFIG_PATH
from bot.service.database import open_database
from tests.standin import serving
from tests.standin.administration import Administration

WORKFLOW = ".github/workflows/ranksweep.yml"
FILES = {
    CONFIG_PATH: "gpu:\n  pools:\n    - {name: big, runs_on: [self-hosted, A100], gpus: 8}\n",
    # The stand-in has an address of its own, as an Enterprise Server has.
    WORKFLOW: workflow_text(enterprise_server=True),
}
IN_CONTAINER = "executor: actions\nrunner: {container: python}"
RUNNER_PERMISSIONS = {"administration": "read", "organization_self_hosted_runners": "read"}


@pytest.fixture
def state(github, hosted, repo):
    """A repository that is ready for GPUs."""
    hosted.set_branch("main", repo.commit(FILES))
    state = github.part(Administration)
    state.labels["acme/mixer"] = ["Run-Multi-GPU"]
    state.runners["acme"] = [(["self-hosted", "linux", "a100"], "online")]
    return state


@pytest.fixture
def doctor(ranksweep, github, state):
    """The exit status, and each check's status and text by its name."""
    own = {"RANKSWEEP_REQUIREMENT": f"{github.url}/?ranksweep.whl"}

    def run(*args, **env):
        status, run.said = ranksweep("doctor", *args, **github.environment | own | env)
        assert not any(s in run.said for s in (github.webhooks.secret, "PRIVATE KEY-", *github.auth.tokens))
        rows = re.findall(r"^  (\w.{12})(.{13})(.*(?:\n {20}.*)*)", run.said, re.MULTILINE)
        checks = {}
        for verdict, name, text in rows:
            key = "granted" if name.strip() in checks else name.strip()
            checks[key] = f"{verdict.strip()}: {text}"
        return status, checks

    return run


@pytest.fixture
def quick(monkeypatch):
    """Spares a test that is about something else the sandbox's trial."""
    monkeypatch.setattr(host, "check_sandbox", lambda env, needed: ok("skipped by the test"))


def failures(checks):
    return {name for name, text in checks.items() if text.startswith("FAILED")}


def test_sound_installation_passes_and_a_changed_secret_does_not(doctor, github, hosted, request):
    github.auth.permissions |= RUNNER_PERMISSIONS
    with serving(github, command=("serve", "--no-worker")):
        hosted.open_pull()
        status, checks = doctor()
        assert status == 0 and all(text.startswith("ok") for text in checks.values()), doctor.said
        assert len(checks) == 17

        request.getfixturevalue("quick")
        status, checks = doctor("acme/mixer", RANKSWEEP_WEBHOOK_SECRET="another")
        assert (status, failures(checks)) == (1, {"webhook"}) and "the same secret" in checks["webhook"]

    assert "get_pull" not in github.calls, "`--no-worker` took a job"
    with pytest.raises(OSError):
        hosted.open_pull()
    _, checks = doctor("acme/mixer")
    assert checks["webhook"].startswith("warning") and "failed to connect" in checks["deliveries"]


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("is_public", "group", "expected"),
    [
        (True, {}, "FAILED: .* training admits no public repository"),
        (True, {"allows_public_repositories": True}, "ok"),
        (False, {"visibility": "selected"}, "FAILED: .* does not admit this repository"),
        (
            False,
            {"restricted_to_workflows": True, "selected_workflows": []},
            "FAILED: .* only other workflows",
        ),
        (
            False,
            {"restricted_to_workflows": True, "selected_workflows": [f"acme/mixer/{WORKFLOW}@main"]},
            "ok",
        ),
        (False, {"name": "serving"}, "FAILED: .* no runner in the group Training"),
    ],
)
def test_runner_group_must_admit_the_repository(
    doctor, github, state, hosted, repo, is_public, group, expected
):
    hosted.set_branch(
        "main", repo.commit({CONFIG_PATH: "gpu: {pools: [{name: big, group: Training, gpus: 8}]}"})
    )
    github.auth.permissions |= RUNNER_PERMISSIONS
    state.is_public, state.runner_groups["training"] = is_public, group
    state.runners["training"] = [(["self-hosted"], "online")]

    assert re.match(expected, doctor("acme/mixer")[1]["runners"]), doctor.said


def test_runners_cannot_install_from_a_private_repository(github, hosted):
    def diagnosis(requirement):
        return host.check_version({"RANKSWEEP_REQUIREMENT": requirement}, needed=True)

    private = diagnosis(f"ranksweep @ git+{github.url}/acme/mixer.git@abc#subdirectory=bot")

    assert private.status is DoctorStatus.FAILED and "answers 401" in private.detail
    assert diagnosis("git+ssh://git@localhost/acme/ranksweep@abc").status is DoctorStatus.WARNING
    assert diagnosis("/opt/ranksweep.whl").status is DoctorStatus.NOT_CHECKED


def test_sandbox_that_is_switched_off_is_a_warning():
    result = host.check_sandbox({"RANKSWEEP_SANDBOX": "off", "RANKSWEEP_PYTHON": "python"}, needed=True)

    assert result.status == "warning" and "can read the App's key" in result.detail


def test_every_fault_is_reported_in_one_run(doctor, github, state, tmp_path, snapshot):
    del state.permissions["merge_queues"]
    state.events.remove("workflow_run")
    github.auth.permissions |= RUNNER_PERMISSIONS | {"checks": "read"}
    state.labels.clear()
    state.workflow_state = "disabled_manually"
    state.runners["acme"] = [(["self-hosted", "a100"], "offline")]
    github.spoil("list_deliveries")
    (tmp_path / "git").symlink_to(shutil.which("git"))

    status, _ = doctor(
        "acme/mixer",
        PATH=str(tmp_path),
        DATABASE_URL="mysql://u:hush@db/x",
        RANKSWEEP_REQUIREMENT="ranksweep",
    )

    assert status == 1
    assert re.sub("git version .*", "git", doctor.said.replace(github.url, "GITHUB")) == snapshot


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({WORKFLOW: None}, {"workflow": "FAILED: .* is not on main", "runners": "not checked: .* optional"}),
        ({WORKFLOW: "on: workflow_dispatch\n"}, {"workflow": "FAILED: .* does not take the inputs"}),
        ({WORKFLOW: FILES[WORKFLOW] + "# Ours.\n"}, {"workflow": "warning: .* differs"}),
        ({WORKFLOW: workflow_text()}, {"workflow": "FAILED: .* cannot run on Enterprise Server"}),
        (
            {WORKFLOW: re.sub(".*container.*\n", "", FILES[WORKFLOW]), CONFIG_PATH: IN_CONTAINER},
            {"workflow": "FAILED: .* too old", "runners": "FAILED: .* no `ubuntu-latest`"},
        ),
        ({CONFIG_PATH: "count: 2\n"}, {"config": "FAILED: .*:1: unknown key", "label": "not checked"}),
        ({CONFIG_PATH: None, WORKFLOW: None}, {"workflow": "ok: not needed"}),
    ],
)
def test_repositorys_files(doctor, hosted, repo, files, expected):
    hosted.set_branch("main", repo.commit(files))

    _, checks = doctor("acme/mixer")

    assert all(re.match(pattern, checks[name]) for name, pattern in expected.items()), doctor.said


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"RANKSWEEP_APP_ID": "1"}, "401"),
        ({"RANKSWEEP_PRIVATE_KEY": "-----BEGIN RSA PRIVATE KEY-----"}, "does not hold an RSA private key"),
        ({"RANKSWEEP_APP_ID": ""}, "RANKSWEEP_APP_ID is not set"),
    ],
)
def test_host_is_checked_even_with_bad_credentials(doctor, env, cause):
    status, checks = doctor(**env)

    assert status == 1 and cause in checks["credentials"]
    assert checks["webhook"].startswith("not checked") and checks["git"].startswith("ok")


@pytest.mark.usefixtures("quick")
def test_app_that_is_not_installed_or_is_suspended(doctor, state):
    assert "/installations/new" in doctor("acme/other")[1]["installed"]
    state.suspended = True
    assert "suspended" in doctor()[1]["installed"]


@pytest.mark.usefixtures("quick")
def test_only_a_schedule_needs_the_permission_to_write_issues(doctor, github, hosted, repo):
    hosted.set_branch("main", repo.commit({CONFIG_PATH: "schedule: {every: week}"}))
    assert doctor()[1]["schedule"].startswith("FAILED")

    github.auth.permissions["issues"] = "write"
    assert doctor()[1]["schedule"].startswith("ok")


@pytest.mark.usefixtures("quick")
def test_stored_credentials_are_used(ranksweep, github):
    credentials.store(credentials.credentials_file({}), github.environment)

    assert re.search(r"ok +credentials", ranksweep("doctor")[1])


def test_missing_git_is_a_failure_unless_all_tests_run_in_actions(tmp_path):
    assert host.check_git({"PATH": str(tmp_path)}, needed=True).status is DoctorStatus.FAILED
    assert host.check_git({"PATH": str(tmp_path)}, needed=False).status is DoctorStatus.WARNING


def test_database_is_neither_created_nor_migrated(tmp_path):
    path = tmp_path / "own" / "jobs.db"
    url = f"sqlite:///{path}"
    assert check_database(url).status is DoctorStatus.FAILED
    path.parent.mkdir()
    assert check_database(url).status is DoctorStatus.WARNING and os.listdir(path.parent) == []
    path.touch()
    assert "must be migrated" in check_database(url).detail and path.read_bytes() == b""
    open_database(url).dispose()
    assert check_database(url).status is DoctorStatus.OK
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer ranksweep" in check_database(url).detail


def test_postgresql_that_does_not_answer_is_told_without_its_password(tmp_path):
    for password in ("hush", "an@hush"):
        result = check_database(f"postgres://user:{password}@/jobs?host={tmp_path}")

        assert result.status is DoctorStatus.FAILED and "hush" not in repr(result)
    assert "%40" in result.remedy


@pytest.mark.parametrize(
    ("newest_first", "status"),
    [
        ([("a", "ping", 503)], DoctorStatus.NOT_CHECKED),
        ([("b", "pull_request", 202), ("b", "pull_request", 0), ("a", "ping", 503)], DoctorStatus.OK),
        ([("c", "pull_request", 202), ("b", "pull_request", 502)], DoctorStatus.WARNING),
        ([("c", "pull_request", 401), ("b", "pull_request", 202)], DoctorStatus.FAILED),
    ],
)
def test_deliveries_count_as_lost_until_redelivered(newest_first, status):
    attempts = [
        DeliveryAttempt.model_construct(guid=g, event=event, status="", status_code=code)
        for g, event, code in newest_first
    ]

    assert diagnose_deliveries(attempts).status is status
