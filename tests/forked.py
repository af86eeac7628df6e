"""Runs `ranksweep` in a fork of a process that has imported it, which is half of a small check."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bot.cli import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [__name__, "bot.cli.check", "bot.cli.merge", "bot.cli.onboarding", "bot.review"]
)


def run(arguments, cwd, env):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = CONTEXT.Process(target=_as_the_command, args=(arguments, cwd, env, outputs))
        process.start()
        process.join()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(each.read_text() for each in outputs)
        )


def _as_the_command(arguments, cwd, env, outputs):
    for stream, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["ranksweep", *arguments]
    try:
        sys.exit(main())
    finally:
        atexit._run_exitfuncs()
