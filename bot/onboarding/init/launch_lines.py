"""Finds the launch lines that a project has written down, to propose them as scripts."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from bot.analysis.codebase import Codebase
from bot.analysis.folders import basename, parent
from bot.analysis.hosts import LAUNCH_SCRIPTS
from bot.policy.gpu import WORKFLOWS
from bot.policy.scripts import Script
from bot.probe.names import is_test_code
from bot.selection.scripts import main_file

_LINE = re.compile(
    r"(?<![\w./-])(?:torchrun|accelerate launch|deepspeed|python3? -m torch\.distributed\.\w+|python3?)"
    r" [^\n`|;&#>]{1,1000}"
)


def launch_lines(codebase: Codebase) -> list[str]:
    """Gives the first line for each script, with the README's first. A bare `python` counts only for JAX."""
    found: dict[str, str] = {}
    for path in sorted(filter(_may_hold_lines, codebase.paths), key=lambda each: (each.count("/"), each)):
        text = re.sub(r"\\\r?\n", " ", codebase.read_or_empty(path).decode("utf-8-sig", "replace"))
        for line in _LINE.findall(text):
            for main, script in _as_scripts(codebase, " ".join(line.split()), parent(path)):
                found.setdefault(main, script.run)
    return list(found.values())


def _may_hold_lines(path: str) -> bool:
    return (
        path.endswith(LAUNCH_SCRIPTS)
        or parent(path) == WORKFLOWS
        or basename(path).upper().startswith("README")
    )


def _as_scripts(codebase: Codebase, line: str, folder: str) -> Iterator[tuple[str, Script]]:
    for start in dict.fromkeys(["", f"cd {shlex.quote(folder)} && " * bool(folder)]):
        with suppress(ValueError):
            main = main_file(codebase, script := Script(run=start + line))
            source = codebase.read_or_empty(main) if main and not is_test_code(main) else b""
            if source and (script.line.launcher or (b"import jax" in source and b"optax" in source)):
                yield main, script
