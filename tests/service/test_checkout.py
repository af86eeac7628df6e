import base64
import os
import sys

import pytest

from bot.service.checkout import Checkout
from bot.service.job import Plan, Setback
from bot.service.settings import worker_settings
from tests.standin.repository import git


@pytest.fixture
def checkout(github, tmp_path):
    env = {"PATH": os.environ["PATH"], **github.environment, "RANKSWEEP_PYTHON": sys.executable}
    return Checkout(tmp_path / "checkout", worker_settings(env))


async def fetch(github, checkout, pull, **changes):
    plan = Plan(**{"head": pull.head, "base_branch": pull.base, **changes})
    token, _ = github.auth.mint(None)
    return await checkout.fetch(f"{github.url}/acme/mixer.git", token, pull.number, plan)


async def test_token_is_left_nowhere_on_disk(github, checkout, hosted, repo):
    await fetch(github, checkout, hosted.open_pull(repo.commit({"a.py": "a = 1"})))

    (token,) = github.auth.tokens
    on_disk = b"".join(path.read_bytes() for path in checkout.root.rglob("*") if path.is_file())
    assert b"a = 1" in on_disk
    assert token.encode() not in on_disk
    assert base64.b64encode(f"x-access-token:{token}".encode()) not in on_disk


async def test_history_reaches_the_true_fork_point_behind_a_nearer_older_one(github, checkout, hosted, repo):
    repo.git("branch", "old-work")
    fork_point = repo.commit()
    pull = hosted.open_pull(repo.commit({"a.py": ""}))
    repo.git("checkout", "-q", "old-work")
    repo.commit({"old.py": ""})
    repo.git("checkout", "-q", fork_point)
    for _ in range(20):
        repo.commit()
    repo.git("merge", "-q", "old-work")
    hosted.set_branch("main", "HEAD")

    history = await fetch(github, checkout, pull)

    assert (history.base, history.fork_point) == (pull.base_sha, fork_point)


async def test_long_history_is_not_fetched_whole(github, checkout, hosted, repo):
    for _ in range(20):
        hosted.set_branch("main", repo.commit())

    await fetch(github, checkout, hosted.open_pull(repo.commit()))

    assert git(checkout.root, "rev-parse", "--is-shallow-repository") == "true"


async def test_another_commit_than_the_one_planned_is_not_checked_out(github, checkout, hosted, repo):
    pull = hosted.open_pull(repo.commit({"a.py": ""}))

    with pytest.raises(Setback, match="not aaaaaaa"):
        await fetch(github, checkout, pull, head="a" * 40)

    assert not (checkout.root / "a.py").exists()


@pytest.mark.parametrize(("withheld", "is_link"), [(None, True), ("a stranger wrote it", False)])
async def test_strangers_links_lead_nowhere(github, checkout, hosted, repo, tmp_path, withheld, is_link):
    (tmp_path / "outside").write_text("private")
    (repo.root / "link.py").symlink_to(tmp_path / "outside")
    pull = hosted.open_pull(repo.commit())

    await fetch(github, checkout, pull, withheld=withheld)

    assert (checkout.root / "link.py").is_symlink() == is_link
    assert b"private" not in await checkout.read(pull.head, "link.py")
