import json
import logging
import sys

import pytest

from bot.service.operation.logs import JsonLines, TextLines, hide_settings, log_fields, redacted
from bot.service.operation.totals import read_totals
from tests.service.projects import DOCS


def formatted(formatter, message, error=None):
    try:
        raise ValueError(error)
    except ValueError:
        record = logging.LogRecord("", logging.INFO, "", 0, "%s", (message,), error and sys.exc_info())
    return formatter().format(record)


def test_users_text_cannot_forge_a_line_or_drive_a_terminal():
    forged = 'x\r\n{"level": "error"}\u2028\x1b[2J\udc80\n12:00:00 error   forged'

    with log_fields(repository=forged, pull=7):
        as_json, as_text = (formatted(each, forged, forged) for each in (JsonLines, TextLines))

    assert as_json.isascii() and as_json.isprintable()
    assert json.loads(as_json).items() >= {"level": "info", "message": forged, "pull": 7}.items()
    first, *frames = as_text.splitlines()
    assert first.endswith(" pull=7")
    assert all(line.startswith("    | ") for line in frames)
    assert all(line.isprintable() for line in (first, *frames))


@pytest.mark.parametrize("formatter", [JsonLines, TextLines])
def test_no_setting_that_is_secret_is_logged_even_in_part(github, formatter):
    key = github.auth.private_key
    hide_settings(
        {
            "RANKSWEEP_PRIVATE_KEY": key.replace("\n", "\\n"),
            "RANKSWEEP_WEBHOOK_SECRET": 'hook "word"',
            "RANKSWEEP_PAGE_TOKEN": " page-word\n",
            "DATABASE_URL": "postgresql://me:data%2Fword@db/jobs",
            "PGPASSWORD": "compose-word",
        }
    )
    part = key.splitlines()[3]
    said = (
        f'hook "word" page-word data/word data%2Fword compose-word {part} {"x" * 3800} {key!r} {"y" * 9000}'
    )

    with log_fields(delivery="page-word"):
        line = formatted(formatter, said, said)

    assert not any(text in line for text in ("word", *key.splitlines()[1:-1]))
    assert len(line) < 17000


@pytest.mark.parametrize(
    "text",
    [
        "ghs_SECRET0123456789",
        "ghs_12345_eyJhbGciOi.SECRET-_a.SECRET-b",
        "github_pat_11SECRET_0123",
        "eyJhbGciOi.eyJSECRET.SECRET-_",
        "Authorization: Basic SECRET==",
        "https://x-access-token:SEC@SECRET@github.example/a.git",
        "-----BEGIN RSA PRIVATE KEY-----\nSECRET\n-----END RSA PRIVATE KEY-----",
        "Cookie: ranksweep-page=1.SECRET",
    ],
)
def test_what_looks_like_a_secret_is_masked(text):
    masked = redacted(f"before {text} after")

    assert "SEC" not in masked
    assert masked.startswith("before ") and masked.endswith(" after")


def test_review_is_logged_with_its_job_and_a_token_of_a_new_shape_is_masked(
    github, service, hosted, repo, caplog, monkeypatch
):
    def mint(repository_ids, usual=github.auth.mint):
        token, expiry = usual(repository_ids)
        github.auth.tokens["plain~words"] = github.auth.tokens.pop(token)
        return "plain~words", expiry

    monkeypatch.setattr(github.auth, "mint", mint)
    caplog.set_level(logging.INFO, "bot")
    caplog.handler.setFormatter(JsonLines())

    pull = hosted.open_pull(repo.commit(DOCS))
    service.settle()
    service.stop()

    events = [json.loads(line) for line in caplog.text.splitlines()]
    (ended,) = [event for event in events if event["message"] == "review ended"]
    known = {
        "repository": "acme/mixer",
        "pull": pull.number,
        "job": 1,
        "stage": "publish",
        "verdict": "passed",
    }
    assert ended.items() >= known.items()
    assert ("pull_request", 202) in [(event.get("event"), event.get("status")) for event in events]
    assert redacted("quoted plain~words") == "quoted ***"
    with service.queue.engine.connect() as db:
        counted = sorted((each.span, each.ending, each.number) for each in read_totals(db))
    assert counted == [("review", "passed", 1), ("sweep", "", 1)]
