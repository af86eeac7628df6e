import asyncio
import os
import sys

import pytest

from bot.service.process import run_process


async def test_process_that_ignores_sigterm_is_killed_when_the_task_is_cancelled(tmp_path):
    script = (
        "import os, pathlib, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN);"
        "pathlib.Path(str(os.getpid())).touch(); time.sleep(600)"
    )
    task = asyncio.create_task(run_process([sys.executable, "-c", script], tmp_path, {}, 600, grace=0.05))
    while not (started := os.listdir(tmp_path)):
        await asyncio.sleep(0.01)

    task.cancel()
    await asyncio.wait([task])

    with pytest.raises(ProcessLookupError):
        os.kill(int(started[0]), 0)


async def test_process_past_its_limit_has_no_status(tmp_path):
    done = await run_process([sys.executable, "-c", "import time; time.sleep(600)"], tmp_path, {}, 0.05, 5)

    assert done.status is None


async def test_floods_of_output_are_not_kept(tmp_path):
    script = "import sys; print('x' * 2**25); print('y' * 10**6 + 'the end', file=sys.stderr)"

    done = await run_process([sys.executable, "-c", script], tmp_path, {}, 600, 5)

    assert done.output is None
    assert done.complaint.endswith("the end") and len(done.complaint) < 2000
