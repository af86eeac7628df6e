"""Runs `ranksweep check` in a process of its own, so that however it ends there is something to report."""

import subprocess
import sys
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from bot.model import Report


class NoReport(Exception):
    """The check did not get to a report. The message says why."""


def run_check(options: Sequence[str], env: Mapping[str, str], seconds: float | None = None) -> Report:
    command = [sys.executable, "-I", "-m", "bot", "check", "--format=json", *options]
    try:
        done = subprocess.run(command, env=env, capture_output=True, timeout=seconds)
        return Report.model_validate_json(done.stdout)
    except subprocess.TimeoutExpired:
        raise NoReport(
            "the check did not end within the job's timeout; raise it, or lower `budget`"
        ) from None
    except ValidationError:
        complaint = done.stderr.decode(errors="replace").strip()[-500:]
        raise NoReport(f"`ranksweep check` ended with status {done.returncode}: {complaint}") from None
