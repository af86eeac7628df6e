import threading

import pytest

from bot.onboarding import credentials
from bot.service.settings import API_URL, APP_ID, KEY_FILE, PRIVATE_KEY, WEBHOOK_SECRET
from tests.standin import wait_until

KEPT = {APP_ID: "1", PRIVATE_KEY: "key", WEBHOOK_SECRET: "secret", API_URL: "https://git.corp/api/v3"}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, KEPT),
        ({APP_ID: "", WEBHOOK_SECRET: " "}, KEPT),
        ({WEBHOOK_SECRET: "newer"}, KEPT | {WEBHOOK_SECRET: "newer"}),
        ({KEY_FILE: "new.pem"}, {KEY_FILE: "new.pem"} | {k: v for k, v in KEPT.items() if k != PRIVATE_KEY}),
        ({APP_ID: "2"}, {APP_ID: "2"}),
    ],
)
def test_real_variables_win_and_two_apps_are_never_mixed(env, expected):
    credentials.store(credentials.credentials_file({}), KEPT)

    assert credentials.with_stored(env) == expected


def test_another_apps_key_is_never_replaced():
    credentials.store(credentials.credentials_file({}), KEPT)

    with pytest.raises(FileExistsError):
        credentials.store(credentials.credentials_file({}), {APP_ID: "2"})

    assert credentials.with_stored({}) == KEPT


def test_damaged_file_is_named_but_not_quoted_and_matters_only_if_needed(ranksweep, tmp_path):
    (tmp_path / "ranksweep-data").mkdir()
    (tmp_path / "ranksweep-data/app.json").write_text('{"RANKSWEEP_WEBHOOK_SECRET": "hush')

    status, said = ranksweep("serve")

    assert status == 2 and "app.json is not a JSON object" in said and "hush" not in said
    assert credentials.with_stored(KEPT) == KEPT


@pytest.mark.parametrize(
    ("command", "given", "named"),
    [
        ("serve", {APP_ID: "1"}, [WEBHOOK_SECRET, PRIVATE_KEY]),
        ("serve", {WEBHOOK_SECRET: "s"}, [APP_ID, PRIVATE_KEY]),
        ("worker", {}, [APP_ID, PRIVATE_KEY]),
    ],
)
def test_missing_credentials_are_all_named(ranksweep, command, given, named):
    status, said = ranksweep(command, **given)

    assert status == 2
    assert {name for name in credentials.CREDENTIALS if name in said} == set(named)


def test_waiting_worker_takes_the_credentials_once_they_are_stored(ranksweep, caplog):
    def set_up():
        wait_until(lambda: "waiting for the set-up page" in caplog.text, "the worker to wait")
        credentials.store(credentials.credentials_file({}), KEPT)

    caplog.set_level("INFO")
    threading.Thread(target=set_up).start()

    # The stored key is no key, which spares this test a whole worker.
    assert "does not hold an RSA private key" in ranksweep("worker", "--wait")[1]
