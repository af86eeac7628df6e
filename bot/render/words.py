"""The sentences that all formats share."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bot.model import (
    Finding,
    Fix,
    Frozen,
    Level,
    Override,
    Platform,
    Report,
    Status,
    Verdict,
    counted,
    listed,
    on_devices,
)
from bot.render.training import agreement

# Control characters, and those that reorder text, could disguise output or drive a terminal.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A topology's name is the report's text, so a headline shows only those that cannot be markup.
_PLAIN_NAME = re.compile(r"[\w ,=\N{MULTIPLICATION SIGN}]{1,100}")
MAX_LISTED = 10
_HARDWARE = {
    Platform.CPU: "",
    Platform.CUDA: " (CUDA)",
    Platform.ROCM: " (ROCm)",
    Platform.SIMULATED: " (simulated GPUs)",
}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], _COLOUR.sub("", text))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def json_text(model: Frozen, indent: int | None = None) -> str:
    # A file name that is not UTF-8 has no spelling in JSON.
    return json.dumps(model.model_dump(), indent=indent, ensure_ascii=False).encode(errors="replace").decode()


def headline(report: Report) -> str:
    """The verdict in one line, with no text of the pull request's in it."""
    return _verdict(report) + _HARDWARE[report.platform]


def fails_for_gaps(report: Report) -> bool:
    """Whether `fail_on_gaps` is the cause. A report lacks `fail_on`, which is taken to leave notes out."""
    only_notes = all(finding.level is Level.NOTE for finding in report.findings)
    return report.verdict is Verdict.FAILED and only_notes and any(item.gap for item in report.unchecked)


def _verdict(report: Report) -> str:
    levels = [(level, sum(finding.level is level for finding in report.findings)) for level in Level]
    found = ", ".join(counted(number, level) for level, number in levels if number)
    rest = f"; {len(report.unchecked)} not checked" if report.unchecked else ""
    reach = _reach(report)
    if report.verdict is Verdict.FAILED and not fails_for_gaps(report):
        found += f" {_extent(report)}" * report.static_only
        return f"Depends on the device count: {found}{f'; {reach}' if reach else ''}{rest}"
    if report.verdict is Verdict.COULD_NOT_CHECK:
        return "; ".join(filter(None, ["Could not check", reach, found]))
    opening = {Verdict.PARTLY_CHECKED: "Partly checked: ", Verdict.FAILED: "Failed for gaps: "}
    told = "; ".join(filter(None, [reach, f"{found or 'no findings'} {_extent(report)}", agreement(report)]))
    return capitalized(f"{opening.get(report.verdict, '')}{told}{rest}")


def _reach(report: Report) -> str:
    """`3 of 4 changed functions ran on up to 8 devices`."""
    if not report.coverage:
        return ""
    ran = [each.devices for each in report.coverage if each.devices > 1 and not each.missed_lines]
    where = f"up to {max(ran)} devices" if ran else "more than one device"
    noun = "changed function" if report.base else "function"
    return f"{len(ran)} of {counted(len(report.coverage), noun)} ran on {where}"


def _extent(report: Report) -> str:
    if report.static_only:
        return "by the rules alone; no test was run"
    if not report.tests:
        return "and no test to run"
    ran = [test for test in report.tests if Status.PASSED in test.outcomes.values()]
    outcomes = (each for test in ran for each in test.outcomes.items())
    counts = {count for count, status in outcomes if status is Status.PASSED or status.is_failure}
    cached = f" ({number} cached)" if (number := sum(test.cached for test in ran)) else ""
    passed = (name for test in ran for name, status in test.topologies.items() if status is Status.PASSED)
    others = dict.fromkeys(filter(_PLAIN_NAME.fullmatch, passed))
    scripts = sum(test.id.startswith("script:") for test in ran)
    kinds = [counted(len(ran) - scripts, "test")] * (not scripts or scripts < len(ran))
    what = listed([*kinds, *[counted(scripts, "script")] * bool(scripts)])
    where = [on_devices(counts & {*report.counts} or report.counts), *capped([*others], 6)]
    return f"in {what}{cached} on {', and on '.join([where[0], *['; '.join(where[1:])] * bool(others)])}"


class Notice(NamedTuple):
    """A remark on lines that is no finding."""

    path: str
    line: int
    last_line: int
    title: str
    text: str


def notices(report: Report) -> list[Notice]:
    found = [
        Notice(each.path, each.line, each.line, f"added {each.kind}", added(each))
        for each in report.overrides
    ]
    for each in (each for each in report.coverage if each.gap and not report.shard):
        lines = each.missed_lines or (each.line,)
        found.append(
            Notice(each.path, lines[0], lines[-1], "not checked", printable(f"{each.name}: {each.gap}."))
        )
    return found


def added(override: Override) -> str:
    """Says what the line does, with no text of the pull request's in it."""
    if override.kind == "pin":
        effect = ", which makes a note of a failure" * override.hides
        return f"This change pins the devices that tests see{effect}"
    return "This change adds a suppression" + ", which hides a finding" * override.hides


def title(finding: Finding) -> str:
    return finding.message.partition("\n")[0]


def details(finding: Finding) -> list[str]:
    return finding.message.split("\n")[1:]


def standing(fix: Fix) -> str:
    """Says whether the fix is verified, with no text of the pull request's in it."""
    if not fix.verified:
        return "unverified"
    return f"verified on {on_devices(fix.counts)}" if fix.counts else "verified"


def fix_notes(fix: Fix | None) -> list[str]:
    if fix is None:
        return []
    note = f"fix: {fix.summary or 'see the diff'} ({standing(fix)})"
    return [note, f"mind: {fix.caution}"] if fix.caution else [note]


def diff_lines(fix: Fix) -> list[str]:
    """The diff's lines, for reading. The report's JSON has the exact bytes."""
    return [line.removesuffix("\r") for line in fix.diff.removesuffix("\n").split("\n")]


def capped(items: Sequence[object], most: int = MAX_LISTED) -> list[str]:
    shown = [*map(str, items[:most])]
    return shown if len(items) <= most else [*shown, f"and {len(items) - most} more"]


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def explanation(finding: Finding) -> str:
    """Plain text that stands alone, for an annotation."""
    lines = [capitalized(title(finding)) + ".", *details(finding)]
    lines += [one_line(capitalized(note)) for note in fix_notes(finding.fix)]
    lines += [f"Test: {one_line(test)}" for test in capped(finding.tests)]
    lines += [f"Identical copy: {one_line(copy)}" for copy in capped(finding.copies)]
    lines += [f"See it: {finding.command}"] if finding.command else []
    return printable("\n".join(lines))


def unchecked_by_reason(report: Report) -> dict[str, list[str]]:
    """Groups what was not checked by the reason, gaps first."""
    reasons = defaultdict(list)
    for item in sorted(report.unchecked, key=lambda item: not item.gap):
        reasons[item.why].append(item.what)
    return reasons
