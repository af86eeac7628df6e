"""Finds out whether the sandbox starts on this host and, if not, how to fix that."""

import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bot.model import UsageError
from bot.sandbox.bubblewrap import SandboxTask
from bot.sandbox.check import operator_python
from bot.sandbox.run import INSTALL_BUBBLEWRAP, SandboxUnavailable, run_sandboxed
from bot.sandbox.settings import CACHE, PATHS, Deadline, ReviewStopped, SandboxSettings

_SECONDS = 120
_CONTAINER = (
    "In Docker, pass --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined."
)
# By what bubblewrap, git or Python printed.
_REMEDIES = {
    r"Unknown option": INSTALL_BUBBLEWRAP,
    r"namespace|[ug]id map|RTM_NEW|mount|pivot_root|make / slave": (
        "The service's user must be allowed to make user namespaces: set the sysctl "
        "user.max_user_namespaces above 0 and, on Ubuntu 24.04 or later, give bwrap an AppArmor profile "
        f"with the `userns` rule. {_CONTAINER}"
    ),
    r"Permission denied": "Make that readable by all: under a root service, the sandbox is the user nobody.",
    r"No such file|No module|not found|shared libraries": f"Add the folder that is missing to {PATHS}.",
}


@dataclass(frozen=True)
class SandboxProblem:
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}".strip()


async def why_unavailable(settings: SandboxSettings, python: str | None = None) -> SandboxProblem | None:
    """Tries git in a real sandbox, and pytest too if an interpreter is given. None if they run."""
    try:
        settings.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.cache).close()
    except OSError as error:
        cause = f"{settings.cache} cannot be written: {error.strerror}"
        return SandboxProblem(cause, f"Set {CACHE} to a folder that can.")
    try:
        await _try(["git", "--version"], [], settings)
        if python:
            visible = list((await operator_python(python)).visible)
            await _try([python, "-m", "pytest", "--version"], visible, settings)
    except (SandboxUnavailable, ReviewStopped, UsageError, OSError) as error:
        return explained(error)
    return None


def explained(error: Exception) -> SandboxProblem:
    cause, remedy = str(error).rstrip("."), error.remedy if isinstance(error, SandboxUnavailable) else ""
    if sys.platform != "linux":
        cause, remedy = "bubblewrap needs Linux", "Run the worker on Linux, or in a container."
    remedy = remedy or next((text for sign, text in _REMEDIES.items() if re.search(sign, cause)), "")
    return SandboxProblem(f"the sandbox cannot start: {cause}", remedy)


async def _try(command: list[str], visible: list[Path], settings: SandboxSettings) -> None:
    deadline = Deadline(_SECONDS, f"took more than {_SECONDS} s")
    task = SandboxTask("a trial run", "subprocess:call", command, deadline, visible=visible)
    done = await run_sandboxed(task, settings)
    if done.status:
        raise SandboxUnavailable(done.stderr.rpartition("\n")[2] or f"{command[0]} ended with {done.status}")
