"""Runaways. Each also stops by itself, a little past the limit, so a broken sandbox harms no host."""

import asyncio
import os
import subprocess
import sys
import uuid

import pytest

from bot.sandbox.bubblewrap import SandboxTask
from bot.sandbox.run import run_sandboxed
from bot.sandbox.settings import Deadline, ReviewStopped
from tests.sandbox.pulls import pull, review, running, until

RUNAWAYS = {
    "memory": (
        # No one process is past the limit.
        "os.fork(); os.fork(); hoard = b'x' * 2**26",
        {"RANKSWEEP_SANDBOX_MEMORY": "256M"},
        "used more than 256 MiB of memory, the limit that RANKSWEEP_SANDBOX_MEMORY sets",
    ),
    "processes": (
        "os.system('for n in $(seq 100); do sleep 60 & done')",
        {"RANKSWEEP_SANDBOX_PROCESSES": "30"},
        "ran more than 30 processes and threads at once, the limit that RANKSWEEP_SANDBOX_PROCESSES sets",
    ),
    "output": (
        "os.system('yes | head -c 50M')",
        {"RANKSWEEP_SANDBOX_DISK": "8M"},
        "wrote more than 8 MiB of files and captured output, the limit that RANKSWEEP_SANDBOX_DISK sets",
    ),
}


def shell(script, seconds=120):
    return SandboxTask(
        "the task", "subprocess:call", ["sh", "-c", script], Deadline(seconds, "took too long")
    )


def daemon(marker):
    return f"setsid sh -c 'sleep 600; true' {marker} >/dev/null 2>&1 & sleep 600"


@pytest.mark.parametrize("kind", RUNAWAYS)
async def test_a_runaway_test_is_stopped_by_name(repo, settings, kind):
    code, limit, message = RUNAWAYS[kind]
    source = pull(repo, {"test_it.py": f"import os, time\ndef test_it():\n    {code}; time.sleep(60)\n"})

    with pytest.raises(ReviewStopped, match=f"^the review was stopped: it {message}"):
        await review(source, settings(**limit))


@pytest.mark.parametrize(
    "script",
    ["head -c 20M /dev/zero > /dev/shm/big", "cd /tmp; seq 3000 | xargs touch"],
    ids=["bytes", "files"],
)
async def test_a_full_disk_is_named_even_if_it_ends_the_task(settings, script):
    with pytest.raises(ReviewStopped, match=r"wrote more than 2 MiB.*RANKSWEEP_SANDBOX_DISK"):
        await run_sandboxed(shell(script), settings(RANKSWEEP_SANDBOX_DISK="2M"))


async def test_output_is_not_collected_past_its_limit(settings):
    with pytest.raises(
        ReviewStopped, match="printed more than 1 MiB, the limit that RANKSWEEP_SANDBOX_OUTPUT"
    ):
        await run_sandboxed(shell("yes | head -c 50M >&2"), settings(RANKSWEEP_SANDBOX_OUTPUT="1M"))


async def test_pages_that_forks_share_count_once(settings):
    code = "import os, time; hoard = b'x' * 2**26; os.fork(); os.fork(); time.sleep(0.5)"

    done = await run_sandboxed(
        shell(f'{sys.executable} -c "{code}"'), settings(RANKSWEEP_SANDBOX_MEMORY="200M")
    )

    assert done.status == 0


async def test_tasks_that_start_together_and_their_sessions_run_at_low_priority(settings, monkeypatch):
    monkeypatch.undo()

    tasks = (run_sandboxed(shell("nice; cat /proc/self/autogroup"), settings()) for _ in range(3))

    for done in await asyncio.gather(*tasks):
        own, *session = done.stdout.decode().splitlines()
        assert int(own) == min(os.nice(0) + 10, 19)
        # Only a kernel with autogroups has that file.
        assert [line.split()[-1] for line in session] == ["10"] * os.path.exists("/proc/self/autogroup")


async def test_time_runs_out(settings):
    with pytest.raises(ReviewStopped, match="the task was stopped: it took too long"):
        await run_sandboxed(shell("sleep 600", seconds=0.5), settings())


async def test_nothing_runs_as_the_hosts_root_and_cancelling_ends_it_all_first(settings):
    marker = uuid.uuid4().hex
    task = asyncio.create_task(run_sandboxed(shell(daemon(marker)), settings()))
    await until(lambda: running(marker))
    process = running(marker)[0]
    ids = (*process.uids(), *process.gids())

    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    assert 0 not in ids
    assert not running(marker)


async def test_the_sandbox_dies_with_a_killed_worker(tmp_path):
    marker = uuid.uuid4().hex
    code = (
        "import asyncio, os, sys\n"
        "from bot.sandbox import bubblewrap, run, settings\n"
        "task = bubblewrap.SandboxTask('', 'subprocess:call', sys.argv[1:], settings.Deadline(600, ''))\n"
        "asyncio.run(run.run_sandboxed(task, settings.sandbox_settings(os.environ)))"
    )
    env = {"PATH": os.environ["PATH"], "RANKSWEEP_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code, "sh", "-c", daemon(marker)], env=env) as worker:
        try:
            await until(lambda: running(marker))
        finally:
            worker.kill()

    await until(lambda: not running(marker))
