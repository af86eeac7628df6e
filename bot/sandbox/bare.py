"""`ranksweep check` with no sandbox: the rules alone, or tests where the operator has allowed that."""

import asyncio
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bot.analysis.cache import VARIABLE
from bot.sandbox import disk, entry
from bot.sandbox.check import NAME, check_arguments, review_deadline, write_config
from bot.sandbox.checkout import Checkout
from bot.sandbox.git import PLAIN_GIT
from bot.sandbox.limits import Limit, Stopped, excess
from bot.sandbox.outcomes import OFF, Outcomes
from bot.sandbox.process import Finished, Flood, finish, started
from bot.sandbox.settings import SandboxSettings


async def run_bare(
    checkout: Checkout,
    config: bytes,
    python: str | None,
    settings: SandboxSettings,
    *,
    seconds: float,
    variables: Mapping[str, str],
    grace: float,
    outcomes: Outcomes | None = None,
) -> Finished:
    """Only time and output are limited. `grace` lets the check end its own tests when it is stopped."""
    arguments = check_arguments(checkout, write_config(checkout, config), python)
    # -I keeps the checkout, which may have a package called `bot`, off the import path.
    command = [sys.executable, "-I", "-m", "bot", *arguments]
    most = settings.limits[Limit.OUTPUT]
    # Not beside the checkout: tests make Unix sockets here, whose paths must be short.
    scratch = Path(tempfile.mkdtemp(prefix="rs-"))
    try:
        (scratch / "home").mkdir()
        env = {"HOME": str(scratch / "home"), "TMPDIR": str(scratch), **PLAIN_GIT, **variables}
        env |= {VARIABLE: str(scratch / entry.OUTCOMES)} if outcomes else OFF
        if outcomes and outcomes.seed:
            await asyncio.to_thread(entry.unpack, str(outcomes.seed), str(scratch))
        async with started(command, env, folder=checkout.root, grace=grace) as process:
            done = await asyncio.wait_for(finish(process, most), seconds)
        if outcomes:
            await outcomes.keep(str(scratch))
        return done
    except TimeoutError:
        why = review_deadline(seconds).excess
    except Flood:
        why = excess(Limit.OUTPUT, most)
    finally:
        await disk.remove(scratch)
    raise Stopped(f"{NAME} was stopped: it {why}")
