"""A shell command plays the review, as what it leaves is all that counts here."""

import os
import subprocess
import tarfile

import pytest

from bot.sandbox.outcomes import discard_outcomes, expire_outcomes, load_outcomes


@pytest.fixture
def start(settings, tmp_path_factory):
    async def start(pull=1, repository=1, others=(), **env):
        return await load_outcomes(settings(**env), repository, pull, tmp_path_factory.mktemp("job"), others)

    return start


@pytest.fixture
def end(tmp_path_factory):
    async def end(outcomes, script):
        scratch = tmp_path_factory.mktemp("scratch")
        subprocess.run(["sh", "-ec", f"mkdir outcomes; cd outcomes; {script}"], cwd=scratch, check=True)
        await outcomes.keep(str(scratch))

    return end


def names(outcomes):
    if outcomes.seed is None:
        return None
    with tarfile.open(outcomes.seed) as archive:
        return sorted(name.removeprefix("outcomes/") for name in archive.getnames()[1:])


async def test_only_the_same_pull_request_of_the_same_repository_gets_it(start, end):
    await end(await start(pull=11, repository=1), "touch a")

    assert names(await start(pull=11, repository=1)) == ["a"]
    assert [names(await start(*other)) for other in [(1, 1), (11, 2), (1, 11)]] == [None] * 3


async def test_reviews_that_overlap_leave_one_whole_cache_and_keep_their_own_start(start, end):
    await end(await start(), "touch a")
    first, second = await start(), await start()

    await end(first, "touch b c")
    await end(second, "touch d")

    assert (names(second), names(await start())) == (["a"], ["b", "c"])


async def test_a_review_that_ends_late_does_not_bring_back_what_a_rerun_discarded(settings, start, end):
    await end(await start(), "touch planted")
    late = await start()

    await discard_outcomes(settings(), 1, 1)
    await end(late, "touch planted")

    assert names(await start()) is None


async def test_links_and_pipes_lead_nowhere_on_the_host(start, end, tmp_path):
    (tmp_path / "key").write_text("hunter2")

    await end(await start(), f"ln -s {tmp_path}/key file; ln -s {tmp_path} folder; mkfifo pipe")
    await end(await start(2), f"cd ..; rmdir outcomes; ln -s {tmp_path} outcomes")

    assert (names(await start()), names(await start(2))) == (["file", "folder", "pipe"], [])
    assert b"hunter2" not in (await start()).seed.read_bytes()


async def test_a_cache_past_its_share_of_the_disk_limit_starts_over(start, end):
    await end(await start(), "touch a")

    await end(await start(RANKSWEEP_SANDBOX_DISK="8M"), "truncate -s 1G sparse")

    assert names(await start()) is None


async def test_old_caches_and_those_that_do_not_fit_are_removed(settings, start, end):
    for pull in (1, 2, 3):
        await end(await start(pull, RANKSWEEP_CACHE_OUTCOMES="250K"), "head -c 100000 /dev/urandom > a")
    cache = settings().cache / "pulls"
    assert sorted(os.listdir(cache)) == ["1-2", "1-2.lock", "1-3", "1-3.lock"]
    os.utime(cache / "1-2.lock", (0, 0))

    await expire_outcomes(settings(), keep_days=30)

    assert sorted(os.listdir(cache)) == ["1-3", "1-3.lock"]


async def test_a_first_review_starts_from_the_default_branch_s_and_leaves_that_alone(start, end):
    await end(await start(pull=-1), "touch swept")
    first = await start(pull=7, others=[-1])
    await end(first, "touch own")

    assert [names(first), names(await start(7, others=[-1])), names(await start(-1))] == [
        ["swept"],
        ["own"],
        ["swept"],
    ]
