"""Decides which suggestions to post, edit and resolve, from a report and those already posted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bot.github.suggestions.finding_key import FindingKey
from bot.github.suggestions.placing import place
from bot.github.suggestions.wording import resolved_text, suggestion_text, withdrawn_text
from bot.model import Finding, Level, Report

# Limits for one pull request: unresolved suggestions, and all suggestions.
MAX_OPEN = 10
MAX_EVER = 50
# A larger report gets no suggestions, as matching them would take too long.
MAX_FINDINGS = 250


@dataclass(frozen=True)
class PostedSuggestion:
    id: int
    node_id: str
    body: str
    key: FindingKey
    path: str
    # Where GitHub shows it on the head. Empty once a push has changed those lines.
    lines: range


@dataclass(frozen=True)
class NewSuggestion:
    path: str
    lines: range
    body: str


@dataclass(frozen=True)
class SuggestionPlan:
    new: tuple[NewSuggestion, ...]
    # Each with its new text.
    reworded: tuple[tuple[PostedSuggestion, str], ...]
    resolved: tuple[tuple[PostedSuggestion, str], ...]


@dataclass(frozen=True, eq=False)
class _KeyedFinding:
    finding: Finding
    key: FindingKey

    def offer(self, patches: Mapping[str, str]) -> NewSuggestion | None:
        fix = self.finding.fix
        spot = place(fix.diff, patches) if fix else None
        if not (fix and spot):
            return None
        return NewSuggestion(
            spot.path, spot.replacement.lines, suggestion_text(self.finding, fix, spot.replacement.text)
        )


def plan(
    report: Report, head: str, patches: Mapping[str, str], posted: Sequence[PostedSuggestion]
) -> SuggestionPlan:
    """Plans the changes. `patches` are GitHub's, by path; with none, nothing new is offered."""
    if len(report.findings) > MAX_FINDINGS:
        return SuggestionPlan((), (), ())
    found = [_KeyedFinding(finding, FindingKey.of(finding)) for finding in report.findings]
    pairs = _match(posted, found)
    gone = [each for each in posted if each not in pairs and not each.key.resolved]
    fixed = [each for each in gone if each.key.is_rechecked_by(report)]
    still_open = [*pairs, *(each for each in gone if each not in fixed)]
    fresh = [each for each in found if each.finding.fix and each not in pairs.values()]
    room = min(MAX_OPEN - len(still_open), MAX_EVER - len(posted))
    texts = ((each, _updated_text(each, now, patches)) for each, now in pairs.items())
    return SuggestionPlan(
        new=tuple(_new_suggestions(fresh, patches, still_open))[: max(room, 0)],
        reworded=tuple((each, text) for each, text in texts if text.strip() != each.body.strip()),
        resolved=tuple((each, resolved_text(each.key, head)) for each in fixed),
    )


def _match(
    posted: Sequence[PostedSuggestion], found: Sequence[_KeyedFinding]
) -> dict[PostedSuggestion, _KeyedFinding]:
    """Pairs suggestions with findings, best matches first, as a file may have the same line twice."""
    scored = [(_match_score(old, now), old, now) for old in posted for now in found]
    pairs: dict[PostedSuggestion, _KeyedFinding] = {}
    for score, old, now in sorted(scored, key=lambda each: each[0], reverse=True):
        if score and old not in pairs and now not in pairs.values():
            pairs[old] = now
    return pairs


def _match_score(old: PostedSuggestion, now: _KeyedFinding) -> tuple[bool, ...]:
    """A sortable score of how well they match. Empty if they are not the same finding."""
    was, same_line = old.key, old.key.has_same_line(now.key)
    same_test, same_place = was.shares_a_test(now.key), now.finding.line in old.lines
    if was.resolved:
        same = same_line and (same_test or same_place or not was.tests)
    else:
        same = same_line or ((same_test or not old.lines) and was.resembles(now.key))
    return (same_line, same_place, same_test, not was.resolved) if same else ()


def _updated_text(old: PostedSuggestion, now: _KeyedFinding, patches: Mapping[str, str]) -> str:
    offer = now.offer(patches)
    if offer and (offer.path, offer.lines) == (old.path, old.lines):
        return offer.body
    # A review that had no time to look for a fix leaves the old suggestion as it is.
    return withdrawn_text(now.finding) if now.finding.fix or old.key.resolved else old.body


def _new_suggestions(
    fresh: Sequence[_KeyedFinding], patches: Mapping[str, str], still_open: Sequence[PostedSuggestion]
) -> Iterator[NewSuggestion]:
    """The new suggestions, errors first. No two share a line, as applying one would break the other."""
    taken = {(each.path, line) for each in still_open for line in each.lines}
    news = [each for level in (Level.ERROR, Level.WARNING) for each in fresh if each.finding.level is level]
    for offer in filter(None, (each.offer(patches) for each in news)):
        lines = {(offer.path, line) for line in offer.lines}
        if taken.isdisjoint(lines):
            taken |= lines
            yield offer
