"""Runs `ranksweep check` in a process of its own, so that however it ends there is something to report."""

import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from pydantic import ValidationError

from bot.model import Report
from bot.render import early
from bot.render.annotations import inert

_LAST_WORDS_SECONDS = 5


class NoReport(Exception):
    """The check did not get to a report. The message says why."""


def run_check(options: Sequence[str], env: Mapping[str, str], seconds: float | None = None) -> Report:
    """Prints to the job's log each finding that is confirmed before the end."""
    command = [sys.executable, "-I", "-m", "bot", "check", "--format=json", *options]
    said = deque[bytes](maxlen=50)

    def follow(lines: Iterable[bytes]) -> None:
        for line in lines:
            if found := early.from_json(line):
                print(inert(early.as_text(found)), flush=True)
            else:
                said.append(line)

    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.PIPE)
        (reader := threading.Thread(target=follow, args=[process.stderr], daemon=True)).start()
        try:
            process.wait(seconds)
            output.seek(0)
            return Report.model_validate_json(output.read())
        except subprocess.TimeoutExpired:
            raise NoReport(
                "the check did not end within the job's timeout; raise it, or lower `budget`"
            ) from None
        except ValidationError:
            reader.join(_LAST_WORDS_SECONDS)
            complaint = b"".join(said).decode(errors="replace").strip()[-500:]
            raise NoReport(f"`ranksweep check` ended with status {process.returncode}: {complaint}") from None
        finally:
            process.kill()
            process.wait()
