import asyncio
import base64
import shutil
import subprocess
from dataclasses import replace
from random import Random

import pytest

from bot.sandbox.checkout import check_out
from bot.sandbox.git import FetchFailed
from bot.sandbox.mirror import FetchSpec
from bot.sandbox.settings import ReviewStopped
from tests.sandbox.pulls import pull


async def content(source, settings, name="a.py"):
    async with check_out(source, settings) as checkout:
        return (checkout.root / name).read_text()


def packs(settings):
    return {(path.name, path.stat().st_ino) for path in settings.cache.glob("mirrors/1/objects/pack/*.pack")}


async def test_token_is_sent_and_left_nowhere_on_disk(github, repo, settings):
    opened = github.add_repository("acme/mixer", repo.root, "main").open_pull(repo.commit({"a.py": "a = 1"}))
    token, _ = github.auth.mint(None)
    source = FetchSpec(1, f"{github.url}/acme/mixer.git", token, "refs/pull/1/head", opened.head, "main")

    async with check_out(source, settings()):
        on_disk = b"".join(path.read_bytes() for path in settings().cache.rglob("*") if path.is_file())

    assert b"a = 1" in on_disk
    assert token.encode() not in on_disk
    assert base64.b64encode(f"x-access-token:{token}".encode()) not in on_disk


async def test_a_second_review_adds_to_the_mirror(repo, settings):
    await content(pull(repo, {"a.py": "first"}), settings())
    before = packs(settings())

    assert await content(pull(repo, {"a.py": "second"}, number=2), settings()) == "second"
    assert before < packs(settings())


async def test_reviews_at_once_each_get_their_own_commit(repo, settings):
    sources = [pull(repo, {"a.py": str(number)}, number) for number in range(3)]

    assert await asyncio.gather(*(content(source, settings()) for source in sources)) == ["0", "1", "2"]


async def test_any_ref_can_be_fetched(repo, settings):
    source = replace(pull(repo, {"a.py": "queued"}), ref="refs/heads/gh-readonly-queue/main/pr-1-abc")
    repo.git("update-ref", source.ref, source.head)

    assert await content(source, settings()) == "queued"


async def test_history_is_short_until_the_fork_point_lies_deeper(repo, settings):
    repo.git("branch", "old-work")
    fork_point = repo.commit()
    old = pull(repo, {"a.py": ""})
    repo.git("checkout", "-q", "old-work")
    repo.commit({"old.py": ""})
    repo.git("checkout", "-q", "main")
    for _ in range(20):
        repo.commit()
    repo.git("merge", "-q", "old-work")

    async with check_out(pull(repo, number=2), settings()) as recent:
        assert (recent.root / ".git/shallow").exists()
    async with check_out(old, settings()) as checkout:
        assert (checkout.base, checkout.fork_point) == (repo.git("rev-parse", "main"), fork_point)


async def test_unrelated_histories_have_no_fork_point(repo, settings):
    source = pull(repo)
    repo.git("checkout", "-q", "--orphan", "other")
    repo.commit({"b.py": ""})

    async with check_out(replace(source, base_branch="other"), settings()) as checkout:
        assert checkout.fork_point is None


async def test_another_commit_than_the_one_planned_is_refused(repo, settings):
    with pytest.raises(FetchFailed, match="not aaaaaaa"):
        await content(replace(pull(repo), head="a" * 40), settings())


@pytest.mark.parametrize("links", [True, False])
async def test_links_can_be_checked_out_as_plain_files(repo, settings, tmp_path, links):
    (tmp_path / "outside").write_text("private")
    (repo.root / "link.py").symlink_to(tmp_path / "outside")
    source = pull(repo)

    async with check_out(source, settings(), links=links) as checkout:
        assert (checkout.root / "link.py").is_symlink() == links


def spoil_packs(mirror):
    for pack in mirror.glob("objects/pack/*.pack"):
        size = pack.stat().st_size
        pack.unlink()
        pack.write_bytes(b"\0" * size)


@pytest.mark.parametrize(
    "damage",
    [
        spoil_packs,
        lambda mirror: (mirror / "HEAD").unlink(),
        lambda mirror: next(mirror.glob("refs/heads-under-review/*")).with_suffix(".lock").touch(),
        lambda mirror: shutil.rmtree(mirror / "objects"),
    ],
)
async def test_a_damaged_mirror_heals(repo, settings, damage):
    repo.commit({"a.py": "whole"})
    await content(pull(repo), settings())
    damage(settings().cache / "mirrors/1")

    assert await content(pull(repo, {"b.py": ""}), settings()) == "whole"


async def test_an_outage_does_not_cost_the_mirror(repo, settings, tmp_path):
    source = pull(repo, {"a.py": ""})
    await content(source, settings())
    before = packs(settings())

    with pytest.raises(FetchFailed, match=r"git \S+ failed"):
        await content(replace(source, url=(tmp_path / "gone").as_uri()), settings())

    assert before and packs(settings()) == before


async def test_a_checkout_outlasts_its_evicted_mirror(repo, settings):
    source, small = pull(repo, {"a.py": "kept"}), settings(RANKSWEEP_CACHE_MIRRORS="1K")

    async with check_out(source, small) as checkout:
        assert not list((small.cache / "mirrors").iterdir())
        assert await checkout.git("show", f"{source.head}:a.py") == b"kept"
        assert subprocess.check_output(["git", "status", "--porcelain"], cwd=checkout.root) == b""


async def test_a_small_commit_that_unpacks_to_a_huge_tree_is_refused(repo, settings):
    source = pull(repo, {f"{number}/zeros": b"\0" * 2**18 for number in range(8)})

    with pytest.raises(
        ReviewStopped, match="more than 1 MiB of files, the limit that RANKSWEEP_CHECKOUT_DISK"
    ):
        await content(source, settings(RANKSWEEP_CHECKOUT_DISK="1M"))


async def test_a_dead_workers_folder_is_swept_up_and_a_living_ones_is_not(repo, settings):
    source, jobs = pull(repo, {"a.py": ""}), settings().cache / "jobs"

    async with check_out(source, settings()) as living:
        (jobs / "dead.draft/checkout").mkdir(parents=True)
        (jobs / "dead.lock").touch()
        await content(source, settings())

        assert not list(jobs.glob("dead*"))
        assert (living.root / "a.py").exists()


async def test_no_history_is_fetched_twice(github, repo, settings):
    """Each commit has a file that does not compress, so the bytes that are served count commits."""
    random, size = Random(1), 2**14
    history = [repo.commit({"noise": random.randbytes(size)}) for _ in range(40)]
    hosted = github.add_repository("acme/mixer", repo.root, "main")
    hosted.set_branch("release", history[30])
    token, _ = github.auth.mint(None)

    async def commits_served_for(fork_point, base="main"):
        head = repo.git("commit-tree", f"{fork_point}^{{tree}}", "-p", fork_point, "-m", str(random.random()))
        ref, before = f"refs/pull/{hosted.open_pull(head).number}/head", hosted.served_bytes
        async with check_out(
            FetchSpec(1, f"{github.url}/acme/mixer.git", token, ref, head, base), settings()
        ) as at:
            assert at.fork_point == fork_point
        return (hosted.served_bytes - before) // size

    assert await commits_served_for(history[-1]) == 16
    assert await commits_served_for(history[5]) == 24
    assert await commits_served_for(history[-1]) == 0
    assert await commits_served_for(history[20], "release") == 0
    # Nor does one failed request cost the mirror.
    github.spoil("git")
    assert await commits_served_for(history[1]) == 0
