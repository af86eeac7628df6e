"""Pull requests to a local repository, and their way through the sandbox."""

import asyncio
import sys
from contextlib import suppress

import psutil

from bot.model import Report
from bot.sandbox.check import CheckCommand, operator_python
from bot.sandbox.checkout import check_out
from bot.sandbox.mirror import FetchSpec

# The rules and one probe process are enough to show what a test can reach.
CONFIG = b"counts: [1]\n"


def pull(repo, files=None, number=1, repository=1, base="main"):
    """Commits the files, and whatever else is in the tree, on top of the base branch."""
    repo.git("checkout", "-q", "--detach", base)
    head = repo.commit(files)
    repo.git("update-ref", f"refs/pull/{number}/head", head)
    repo.git("checkout", "-q", "main")
    return FetchSpec(repository, repo.root.as_uri(), "unused", f"refs/pull/{number}/head", head, base)


async def report_on(checkout, python, settings):
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = await CheckCommand(checkout, CONFIG, settings, 300, variables).run_sandboxed(python)
    assert done.stdout, done.stderr
    return Report.model_validate_json(done.stdout)


async def review(source, settings):
    async with check_out(source, settings) as checkout:
        return await report_on(checkout, await operator_python(sys.executable), settings)


def running(marker):
    """The host's processes that have this word in their command."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if marker in process.cmdline():
                found.append(process)
    return found


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.1)
