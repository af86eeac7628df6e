"""Identifies a finding across pushes, by a marker hidden in its suggestion."""

import base64
import re
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Self

from bot.model import Finding, Frozen, Kind, Report, Status, Verdict
from bot.render.words import printable

MAX_TESTS = 10
MAX_NAME_BYTES = 500
MAX_COUNTS = 64
MAX_SOURCE_CHARS = 120

_MARKER = re.compile(r"<!-- ranksweep suggestion ([A-Za-z0-9+/=]+) -->")
_MIN_SIMILARITY = 0.75
# A test passes despite these kinds, so they count as fixed only if its values were compared.
_SILENT = (Kind.MISMATCH, Kind.DROPPED_TOKENS)


class FindingKey(Frozen):
    """Has no line number, as pushes move lines. Markers stay on GitHub, so a new field needs a default."""

    kind: str
    path: str
    # The causing line, without white space.
    source: str
    tests: tuple[str, ...]
    counts: tuple[int, ...]
    resolved: bool = False

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls(
            kind=finding.kind,
            path=finding.path if _is_short(finding.path) else "",
            source=printable("".join(finding.source.split()))[:MAX_SOURCE_CHARS],
            tests=tuple(filter(_is_short, finding.tests))[:MAX_TESTS],
            counts=tuple(count for count in range(MAX_COUNTS + 1) if count in finding.failing_counts),
        )

    @classmethod
    def read(cls, body: str) -> Self | None:
        with suppress(ValueError):
            if marker := _MARKER.match(body):
                return cls.model_validate_json(base64.b64decode(marker[1]))
        return None

    @property
    def marker(self) -> str:
        # Encoded, as a test's id could end an HTML comment.
        return f"<!-- ranksweep suggestion {base64.b64encode(self.model_dump_json().encode()).decode()} -->"

    def has_same_line(self, other: Self) -> bool:
        return (self.kind, self.path, self.source) == (other.kind, other.path, other.source)

    def shares_a_test(self, other: Self) -> bool:
        return not set(self.tests).isdisjoint(other.tests)

    def resembles(self, other: Self) -> bool:
        """Whether this looks like the same finding after a small edit of its line."""
        alike = self.kind == other.kind and (self.path == other.path or self.shares_a_test(other))
        return alike and SequenceMatcher(a=self.source, b=other.source).ratio() >= _MIN_SIMILARITY

    def is_rechecked_by(self, report: Report) -> bool:
        """Whether the report would have this finding if it were still there."""
        if report.static_only or report.verdict is Verdict.COULD_NOT_CHECK:
            return False
        subjects = {self.path, *self.tests, *(test.partition("::")[0] for test in self.tests)}
        endings = self.tests if self.kind in _SILENT else ()
        if any(item.what in subjects or item.what.endswith(endings) for item in report.unchecked):
            return False
        # Ignore probe counts: a guard against a silent loss rightly makes the test fail there.
        counts = [count for count in self.counts if count in report.counts] or report.counts[-1:]
        rows = [test.outcomes for test in report.tests if test.id in self.tests]
        if any(row.get(count) is not Status.PASSED for row in rows for count in counts):
            return False
        # A missing test was deleted or is no longer selected, unless the report has a gap.
        return len(rows) >= len(self.tests) or not any(item.gap for item in report.unchecked)


def _is_short(name: str) -> bool:
    return len(name.encode(errors="replace")) <= MAX_NAME_BYTES and name.isprintable()
