"""`ranksweep init --pull-request`."""

import pytest

from bot.policy import CONFIG_PATH, parse_policy
from tests.standin.administration import Administration


@pytest.fixture
def propose(ranksweep, github, hosted, repo):
    hosted.set_branch("main", repo.commit({"model.py": "import jax\n"}))
    env = {"RANKSWEEP_GITHUB_URL": github.url, "GH_TOKEN": github.auth.user_token}
    return lambda *args, **more: ranksweep("init", "--pull-request", *args, **env | more)


def test_files_are_proposed_once_and_the_label_is_made(propose, github, hosted, repo, monkeypatch):
    state = github.part(Administration)
    state.runners["acme/mixer"] = [(["self-hosted", "4xH100"], "online")]
    repo.git("remote", "add", "origin", f"{github.url}/acme/mixer.git")
    monkeypatch.chdir(repo.root)

    first, second = propose(), propose("acme/mixer")

    (pull,) = hosted.pulls.values()
    assert first[0] == 0 and f"Opened {github.url}/acme/mixer/pull/1" in first[1]
    assert second[0] == 0 and "Already open" in second[1]
    changes = repo.git("diff", "--name-status", "main", pull.head).split()
    assert changes == ["A", CONFIG_PATH, "A", ".github/workflows/ranksweep.yml"]
    config = repo.git("show", f"{pull.head}:{CONFIG_PATH}")
    assert "JAX" in config and parse_policy(config.encode()).gpu.pools[0].gpus == 4
    assert state.labels == {"acme/mixer": ["run-multi-gpu"]}
    assert repo.git("status", "--porcelain") == ""

    hosted.set_branch("main", pull.head)
    pull.close()
    assert "Nothing to propose" in propose()[1]


@pytest.mark.parametrize("step", ["create_ref", "create_pull"])
def test_lost_reply_is_not_retried_and_a_second_run_finishes(propose, github, hosted, step):
    github.spoil(step, applied=True)

    (status, said), (again, _) = propose("acme/mixer"), propose("acme/mixer")

    assert (status, again) == (2, 0) and "safe to run this again" in said
    assert (github.calls.count(step), len(hosted.pulls)) == (1, 1)


def test_token_that_cannot_write_workflows_is_told_what_it_needs(propose, github, hosted):
    del github.auth.user_permissions["workflows"]

    status, said = propose("acme/mixer")

    assert status == 2 and "`workflow`" in said and not hosted.pulls


def test_label_and_runners_are_not_needed_for_the_pull_request(propose, github, hosted):
    del github.auth.user_permissions["issues"], github.auth.user_permissions["administration"]

    status, said = propose("acme/mixer")

    assert status == 0 and "was not created" in said and len(hosted.pulls) == 1


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["acme/mixer"], {"GH_TOKEN": ""}, "needs your own token"),
        (["acme/mixer"], {"GH_TOKEN": "expired"}, "401: Bad credentials"),
        (["acme/other"], {}, "no repository acme/other"),
        (["acme/.."], {}, "OWNER/REPO"),
        ([], {}, "no remote `origin`"),
    ],
)
def test_refusal_names_its_cause(propose, args, env, cause):
    status, said = propose(*args, **env)

    assert status == 2 and cause in said
