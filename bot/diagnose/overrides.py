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
from bot.diagnose.suppress import COMMENT, kinds_in
from bot.model import Finding, Override
from bot.probe.names import is_test_code
from bot.rules.frameworks import BACKEND_SETTINGS

_PIN = re.compile("|".join(re.escape(each) for each in BACKEND_SETTINGS if "." not in each), re.IGNORECASE)
_SETS_A_LITERAL = re.compile(r"""=\s*\S*(\d|["']{2}|cpu)|,\s*["']?(\d|["']{2}|cpu)|\(\d""")
_READS = re.compile(r"\.get\(|getenv|\bin os\.environ|\.pop\(|delenv|^\s*(def|import|from|assert|if|del) ")


def added_overrides(
    base: BaseCodebase | None, suppressed: Sequence[Finding], evidence: Sequence[Evidence]
) -> Iterator[Override]:
    is_pinned, muted = any(each.is_excused_by_pin for each in evidence), {each.kind for each in suppressed}
    for file in base.diff if base else ():
        may_pin = is_test_code(file.path) or basename(file.path) in CONFIG_NAMES
        for number, line in (
            _added_lines(base, file) if base and (may_pin or file.path.endswith(".py")) else ()
        ):
            code, at = (
                line.partition("#")[0],
                partial(Override, path=file.path, line=number, source=line.strip()[:300]),
            )
            if (comment := COMMENT.search(line)) and not code.count('"') % 2 and not code.count("'") % 2:
                yield at(kind="suppression", hides=not muted.isdisjoint(kinds_in(comment)))
            elif may_pin and _PIN.search(code) and _SETS_A_LITERAL.search(code) and not _READS.search(code):
                yield at(kind="pin", hides=is_pinned)


def _added_lines(base: BaseCodebase, file: ChangedFile) -> Iterator[tuple[int, str]]:
    """Yields the lines that the old file does not have as often, so one that has only moved is left out."""
    new, old = (
        side.read_or_empty(path).decode("utf-8-sig", "replace").splitlines() if path else []
        for side, path in ((base.head, None if file.deleted else file.path), (base, file.old_path))
    )
    spare = Counter(line.strip() for line in new) - Counter(line.strip() for line in old)
    for number, line in enumerate(new, 1):
        if spare[line.strip()] and (not file.hunks or any(number in hunk.new for hunk in file.hunks)):
            yield number, line
