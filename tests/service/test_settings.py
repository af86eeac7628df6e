import os
import sys

import pytest

from bot.model import UsageError
from bot.service.settings import web_settings, worker_settings


@pytest.fixture
def env(github):
    return {"PATH": os.environ["PATH"], **github.environment, "RANKSWEEP_PYTHON": sys.executable}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RANKSWEEP_WEBHOOK_SECRET", ""),
        ("RANKSWEEP_WEBHOOK_SECRET", " "),
        ("PORT", "http"),
        ("PORT", "65536"),
        ("RANKSWEEP_APP_ID", ""),
        ("RANKSWEEP_APP_ID", "Iv1.abc"),
        ("RANKSWEEP_PRIVATE_KEY", ""),
        ("RANKSWEEP_PRIVATE_KEY", "app.pem"),
        ("RANKSWEEP_PRIVATE_KEY_FILE", "besides the key itself"),
        ("RANKSWEEP_API_URL", "github.example"),
        ("RANKSWEEP_GITHUB_URL", "https://me:password@github.example"),
        ("RANKSWEEP_GITHUB_URL", "https://github.example:port"),
        ("RANKSWEEP_PYTHON", "/no/such/python"),
        ("RANKSWEEP_REVIEWS", "0"),
        ("RANKSWEEP_PAGE_TOKEN", "short"),
        ("RANKSWEEP_SANDBOX", "maybe"),
        ("RANKSWEEP_SANDBOX_MEMORY", "8"),
        ("RANKSWEEP_KEEP_DAYS", "0"),
        ("RANKSWEEP_PASS_ENV", "HF_HOME,RANKSWEEP_PRIVATE_KEY"),
        ("RANKSWEEP_PASS_ENV", "DATABASE_URL"),
    ],
)
def test_bad_setting_is_named(env, name, value):
    env[name] = value

    with pytest.raises(UsageError, match=name):
        web_settings(env), worker_settings(env)


def test_only_the_sandbox_builds_environments(env):
    with pytest.raises(UsageError, match="RANKSWEEP_SANDBOX=off needs RANKSWEEP_PYTHON"):
        worker_settings(env | {"RANKSWEEP_SANDBOX": "off", "RANKSWEEP_PYTHON": ""})


def test_sandbox_is_told_where_the_secrets_lie(env, github, tmp_path):
    (tmp_path / "app.pem").write_text(env.pop("RANKSWEEP_PRIVATE_KEY"))
    files = {"RANKSWEEP_PRIVATE_KEY_FILE": tmp_path / "app.pem", "RANKSWEEP_DATA_DIR": tmp_path / "data"}

    hidden = worker_settings(env | {name: str(path) for name, path in files.items()}).sandbox.secrets

    assert {*files.values(), github.folder / "ranksweep.db"} <= set(hidden)


def test_key_may_be_a_file_or_one_line(env, tmp_path):
    key = env.pop("RANKSWEEP_PRIVATE_KEY")
    (tmp_path / "app.pem").write_text(key)

    for form in ({"_FILE": str(tmp_path / "app.pem")}, {"": key.replace("\n", "\\n")}):
        given = {f"RANKSWEEP_PRIVATE_KEY{suffix}": value for suffix, value in form.items()}
        assert worker_settings(env | given).credentials.private_key == key


def test_key_in_the_wrong_variable_is_not_printed(env):
    env["RANKSWEEP_PRIVATE_KEY_FILE"] = env.pop("RANKSWEEP_PRIVATE_KEY")

    with pytest.raises(UsageError, match="cannot be read") as refusal:
        worker_settings(env)

    assert "BEGIN" not in str(refusal.value)


def test_review_looks_for_no_program_in_the_checkout(env):
    settings = worker_settings(env | {"PATH": f".::bin:{env['PATH']}"})

    assert all(map(os.path.isabs, settings.test_variables["PATH"].split(":")))


def test_service_is_reachable_from_outside_only_when_asked():
    secret = {"RANKSWEEP_WEBHOOK_SECRET": "s"}

    assert web_settings(secret).host == "127.0.0.1"
    assert web_settings(secret | {"PORT": "5000"}).host == "0.0.0.0"
