import asyncio
import fcntl
import subprocess
import sys

from bot.sandbox.disk_cache import DiskCache

TREE = 2**18


async def put(cache, name):
    async with cache.hold(name, share=True) as entry:
        if not entry.folder.exists():
            (await entry.new_draft() / "data").write_bytes(b"x" * TREE)
            await entry.publish()
    # File times have the grain of the kernel's tick.
    await asyncio.sleep(0.02)


def trees(cache):
    return {path.name for path in cache.folder.iterdir() if path.is_dir()}


async def test_the_least_recently_used_goes_first(tmp_path):
    cache = DiskCache(tmp_path, capacity=int(2.5 * TREE))

    for name in "abac":
        await put(cache, name)

    assert trees(cache) == {"a", "c"}


async def test_an_entry_in_use_stays_and_a_newer_one_makes_room(tmp_path):
    cache = DiskCache(tmp_path, capacity=int(2.5 * TREE))
    await put(cache, "a")

    async with cache.hold("a", share=True):
        for name in "bc":
            await put(cache, name)

        assert trees(cache) == {"a", "c"}


async def test_readers_share_an_entry_that_one_of_them_made(tmp_path):
    cache, made, together = DiskCache(tmp_path, capacity=0), [], asyncio.Barrier(3)

    async def use():
        async with cache.hold("a", share=True) as entry:
            if not entry.folder.exists():
                made.append(await entry.new_draft())
                await entry.publish()
            fcntl.flock(entry.lock, fcntl.LOCK_SH)
            await together.wait()

    await asyncio.wait_for(asyncio.gather(use(), use(), use()), 120)

    assert len(made) == 1


async def test_what_a_killed_process_was_making_is_never_used(tmp_path):
    code = (
        "import asyncio, pathlib, sys\n"
        "from bot.sandbox.disk_cache import DiskCache\n"
        "async def make():\n"
        "    async with DiskCache(pathlib.Path(sys.argv[1]), 2**30).hold('a', share=True) as slot:\n"
        "        (await slot.new_draft() / 'half').touch(); print(flush=True); await asyncio.sleep(600)\n"
        "asyncio.run(make())"
    )
    cache = DiskCache(tmp_path, 2**30)
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as maker:
        try:
            maker.stdout.readline()
            await cache.trim()
            assert trees(cache) == {"a.draft"}
        finally:
            maker.kill()

    await put(cache, "a")

    assert [path.name for path in (tmp_path / "a").iterdir()] == ["data"]
