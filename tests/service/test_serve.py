"""The commands themselves, as processes."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from bot.model import UsageError
from bot.service.run import run_service
from bot.service.settings import web_settings
from tests.standin import serving


def test_stopped_service_hands_its_review_to_the_next_worker(github, hosted, repo, gate):
    with serving(github, paced=False) as first:
        pull = hosted.open_pull(repo.commit(gate.files))
        gate.wait_for_test()
    assert first.returncode == 0
    gate.wait_for_no_survivor()

    gate.open()
    with serving(github, command=("worker",)) as second:
        pull.wait_for_check()

    assert [run.conclusion for run in pull.checks] == ["success"]
    logs = first.log.read_text() + second.log.read_text()
    assert not any(text in logs for text in ["Traceback", "PRIVATE KEY", *github.auth.tokens])
    assert "tests run in the sandbox" in [json.loads(line)["message"] for line in logs.splitlines()]


async def test_port_in_use_is_a_clear_error(github, queue):
    taken = web_settings(github.environment | {"PORT": github.url.rpartition(":")[2]})

    with pytest.raises(UsageError, match="cannot listen on"):
        await run_service(queue, taken, None, asyncio.Event())


@pytest.mark.slow
def test_demo_shows_a_jax_pull_request_fail_then_pass_and_run_on_simulated_gpus():
    demo = [sys.executable, "-m", "examples.demo"]

    done = subprocess.run(demo, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert (
        done.stdout.index("indivisible") < done.stdout.index("Resolved") < done.stdout.index("simulated GPUs")
    )
