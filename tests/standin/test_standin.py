"""The stand-in proves something only if it refuses what GitHub would."""

import json
import subprocess
import time
import urllib.error
import urllib.request

import jwt
import pytest

from tests.standin.description import description
from tests.standin.fixtures import github, hosted  # noqa: F401
from tests.standin.repository import git
from tests.standin.shapes import APP_ID, INSTALLATION

# ruff: noqa: F811

MARK = {"path": "a.py", "start_line": 1, "end_line": 1, "annotation_level": "notice", "message": "m"}


def post(github, path, body, authorization):
    headers = {"Authorization": authorization, "X-GitHub-Api-Version": "2022-11-28"}
    request = urllib.request.Request(f"{github.url}/api/v3/{path}", json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize(
    "wrong",
    [
        {"conclusion": "green"},
        {"extenral_id": "misspelt"},
        {"status": "completed"},
        {"head_sha": "0" * 40},
        {"output": {"title": "t"}},
        {"output": {"title": "t", "summary": "漢" * 30_000}},
        {"output": {"title": "t", "summary": "s", "annotations": [MARK] * 51}},
        {"output": {"title": "t", "summary": "s", "annotations": [{**MARK, "title": "t" * 256}]}},
    ],
)
def test_check_run_that_github_would_refuse_is_a_violation(github, hosted, wrong):
    token, _ = github.auth.mint(None)
    good = {"name": "check", "head_sha": hosted.open_pull().head}

    statuses = [
        post(github, "repos/acme/mixer/check-runs", b, f"token {token}") for b in (good, good | wrong)
    ]

    assert statuses == [201, 422]
    assert github.violations.pop()


@pytest.mark.parametrize(("claims", "status"), [({}, 201), ({"iss": "1"}, 401), ({"exp": 2**40}, 401)])
def test_only_the_apps_short_lived_jwt_buys_a_token(github, claims, status):
    now = int(time.time())
    bearer = jwt.encode(
        {"iss": str(APP_ID), "iat": now, "exp": now + 500, **claims}, github.auth.private_key, "RS256"
    )

    assert post(github, f"app/installations/{INSTALLATION}/access_tokens", {}, f"Bearer {bearer}") == status


def test_git_needs_a_token(github, hosted, tmp_path):
    token, _ = github.auth.mint([hosted.id])

    def refs(password):
        return git(
            tmp_path,
            "ls-remote",
            github.url.replace("//", f"//x-access-token:{password}@") + "/acme/mixer.git",
        )

    assert "refs/heads/main" in refs(token)
    with pytest.raises(subprocess.CalledProcessError):
        refs("wrong")


def test_replies_and_webhooks_are_held_to_the_description(github, hosted):
    hosted.open_pull()
    payload = github.webhooks.sent[0].payload
    del payload["pull_request"]["head"]["sha"]

    template = "/repos/{owner}/{repo}/pulls/{pull_number}"
    assert description().reply("GET", template, 200, payload["pull_request"])
    assert description().webhook("pull_request", payload)
