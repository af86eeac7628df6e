"""Follows errors from one scheduled sweep to the next, and words the issue that lists them. No I/O."""

from collections.abc import Sequence

from bot.github.suggestions.finding_key import FindingKey
from bot.model import Finding, Frozen, Level, Report, Verdict, counted
from bot.render.markdown import document, finding_section, footer, unchecked_section
from bot.render.words import headline

MAX_FOLLOWED = 100


class Breakage(Frozen):
    finding: Finding
    # The first swept commit that had it.
    since: str
    # The commit of the sweep before that one, if that sweep would have found it.
    absent_at: str | None = None
    # False if the newest sweep did not get to it.
    is_rechecked: bool = True


def follow(
    earlier: Sequence[Breakage], before: Report | None, now: Report, head: str
) -> tuple[Breakage, ...]:
    """What is broken at `head`. `earlier` is what was broken at the sweep whose report is `before`."""
    unmatched, found = {each: FindingKey.of(each.finding) for each in earlier}, []
    for finding in [each for each in now.findings if each.level is Level.ERROR][:MAX_FOLLOWED]:
        key = FindingKey.of(finding)
        same = [old for old, was in unmatched.items() if was.has_same_line(key)]
        same += [old for old, was in unmatched.items() if was.shares_a_test(key) and was.kind == key.kind]
        if same:
            del unmatched[same[0]]
            found.append(Breakage(finding=finding, since=same[0].since, absent_at=same[0].absent_at))
        else:
            good = before.head if before and before.head != head and key.is_rechecked_by(before) else None
            found.append(Breakage(finding=finding, since=head, absent_at=good))
    open_still = (old for old, was in unmatched.items() if not was.is_rechecked_by(now))
    return (*found, *(old.model_copy(update={"is_rechecked": False}) for old in open_still))[:MAX_FOLLOWED]


def is_well(broken: Sequence[Breakage], report: Report) -> bool:
    return not broken and report.verdict is not Verdict.COULD_NOT_CHECK


def issue_title(broken: Sequence[Breakage], report: Report) -> str:
    if broken:
        return f"ranksweep: {counted(len(broken), 'error')} on the default branch"
    ending = "finds no error on" if is_well(broken, report) else "could not check"
    return f"ranksweep {ending} the default branch"


def issue_text(broken: Sequence[Breakage], report: Report, web_url: str) -> str:
    opening = [
        f"**{headline(report)}**",
        "Each scheduled sweep rewrites this issue, and closes it once it finds no error.",
    ]
    sections = [finding_section(each.finding, _history(each, web_url)) for each in broken]
    return document(opening, sections, [*unchecked_section(report), *footer(report)])


def _history(breakage: Breakage, web_url: str) -> str:
    since, good = breakage.since, breakage.absent_at
    text = f"Broken since [{since[:7]}]({web_url}/commit/{since})"
    if good:
        commits = f"[{good[:7]}...{since[:7]}]({web_url}/compare/{good}...{since})"
        text += f" at the latest: the cause is in {commits}."
    else:
        text += " or earlier: no sweep before that one checked it."
    return text + " **The newest sweep could not recheck it.**" * (not breakage.is_rechecked)
