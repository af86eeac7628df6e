"""Finds the suppressions and the pins of the device count that the change itself adds."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from bot.analysis.codebase import BaseCodebase
from bot.analysis.diff import ChangedFile
from bot.analysis.folders import basename
from bot.analysis.pytest_settings import CONFIG_NAMES
from bot.diagnose.evidence import Evidence
from bot.diagnose.suppress import kinds_by_line
from bot.model import Finding, Override
from bot.probe.names import is_test_code
from bot.rules.frameworks import BACKEND_SETTINGS

_PIN = re.compile("|".join(re.escape(each) for each in BACKEND_SETTINGS if "." not in each), re.IGNORECASE)
_SETS_A_LITERAL = re.compile(r"""=\s*\S*(\d|["']{2}|cpu)|,\s*["']?(\d|["']{2}|cpu)|\(\d""")
_READS = re.compile(r"\.get\(|getenv|\bin os\.environ|\.pop\(|delenv|^\s*(def|import|from|assert|if|del) ")


def added_overrides(
    base: BaseCodebase | None, suppressed: Sequence[Finding], evidence: Sequence[Evidence]
) -> Iterator[Override]:
    if not base:
        return
    is_pinned, muted = any(each.is_excused_by_pin for each in evidence), {each.kind for each in suppressed}
    for file in (each for each in base.diff if not each.deleted):
        may_pin = is_test_code(file.path) or basename(file.path) in CONFIG_NAMES
        if not (may_pin or file.path.endswith(".py")):
            continue
        source = base.head.read_or_empty(file.path)
        comments = kinds_by_line(source)
        for number, line in _added_lines(base, file, source):
            code, at = (
                line.partition("#")[0],
                partial(Override, path=file.path, line=number, source=line[:300]),
            )
            if number in comments:
                yield at(kind="suppression", hides=not muted.isdisjoint(comments[number]))
            elif may_pin and _PIN.search(code) and _SETS_A_LITERAL.search(code) and not _READS.search(code):
                yield at(kind="pin", hides=is_pinned)


def _added_lines(base: BaseCodebase, file: ChangedFile, source: bytes) -> Iterator[tuple[int, str]]:
    """Yields the lines that the old file does not have as often, so one that has only moved is left out."""
    new, old = _lines(source), _lines(base.read_or_empty(file.old_path) if file.old_path else b"")
    spare = Counter(new) - Counter(old)
    for number, (line, code) in enumerate(new, 1):
        if spare[line, code] and (not file.hunks or any(number in hunk.new for hunk in file.hunks)):
            yield number, line


def _lines(source: bytes) -> list[tuple[str, str]]:
    """Gives each line with the first line of code from there on, which is what a comment is about."""
    found, code = [], ""
    for raw in reversed(source.splitlines()):
        line = raw.decode("utf-8-sig", "replace").strip()
        code = line if line and not line.startswith("#") else code
        found.append((line, code))
    return found[::-1]
