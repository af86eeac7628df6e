"""What to post, edit and resolve, from a report and from what is posted already."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bot.github.suggestions.identity import Identity
from bot.github.suggestions.placing import place
from bot.github.suggestions.wording import resolved_text, suggestion_text, withdrawn_text
from bot.model import Finding, Level, Report

# For one pull request: those that are not resolved, and all.
MAX_OPEN = 10
MAX_EVER = 50
# A report can hold any number.
MAX_FINDINGS = 250


@dataclass(frozen=True)
class Posted:
    id: int
    node_id: str
    body: str
    identity: Identity
    path: str
    # Where GitHub shows it on the head. Empty once a push has changed those lines.
    lines: range


@dataclass(frozen=True)
class Offer:
    path: str
    lines: range
    body: str


@dataclass(frozen=True)
class Plan:
    new: tuple[Offer, ...]
    # Each with its new text.
    reworded: tuple[tuple[Posted, str], ...]
    resolved: tuple[tuple[Posted, str], ...]


@dataclass(frozen=True, eq=False)
class _Found:
    finding: Finding
    identity: Identity

    def offer(self, patches: Mapping[str, str]) -> Offer | None:
        fix = self.finding.fix
        spot = place(fix.diff, patches) if fix else None
        if not (fix and spot):
            return None
        return Offer(
            spot.path, spot.replacement.lines, suggestion_text(self.finding, fix, spot.replacement.text)
        )


def plan(report: Report, head: str, patches: Mapping[str, str], posted: Sequence[Posted]) -> Plan:
    """`patches` are GitHub's, by path. With none, nothing is offered."""
    if len(report.findings) > MAX_FINDINGS:
        return Plan((), (), ())
    found = [_Found(finding, Identity.of(finding)) for finding in report.findings]
    pairs = _pairs(posted, found)
    gone = [each for each in posted if each not in pairs and not each.identity.resolved]
    mended = [each for each in gone if each.identity.is_rechecked_by(report)]
    standing = [*pairs, *(each for each in gone if each not in mended)]
    fresh = [each for each in found if each.finding.fix and each not in pairs.values()]
    room = min(MAX_OPEN - len(standing), MAX_EVER - len(posted))
    texts = ((each, _text_now(each, now, patches)) for each, now in pairs.items())
    return Plan(
        new=tuple(_offers(fresh, patches, standing))[: max(room, 0)],
        reworded=tuple((each, text) for each, text in texts if text.strip() != each.body.strip()),
        resolved=tuple((each, resolved_text(each.identity, head)) for each in mended),
    )


def _pairs(posted: Sequence[Posted], found: Sequence[_Found]) -> dict[Posted, _Found]:
    """The closest matches first, as a file may have the same line twice."""
    scored = [(_closeness(old, now), old, now) for old in posted for now in found]
    pairs: dict[Posted, _Found] = {}
    for closeness, old, now in sorted(scored, key=lambda each: each[0], reverse=True):
        if closeness and old not in pairs and now not in pairs.values():
            pairs[old] = now
    return pairs


def _closeness(old: Posted, now: _Found) -> tuple[bool, ...]:
    """Empty if they are not the same finding."""
    was, same_line = old.identity, old.identity.has_the_line_of(now.identity)
    same_test, same_place = was.has_a_test_of(now.identity), now.finding.line in old.lines
    if was.resolved:
        same = same_line and (same_test or same_place or not was.tests)
    else:
        same = same_line or ((same_test or not old.lines) and was.resembles(now.identity))
    return (same_line, same_place, same_test, not was.resolved) if same else ()


def _text_now(old: Posted, now: _Found, patches: Mapping[str, str]) -> str:
    offer = now.offer(patches)
    if offer and (offer.path, offer.lines) == (old.path, old.lines):
        return offer.body
    # A review that had no time to look for the fix says nothing against it.
    return withdrawn_text(now.finding) if now.finding.fix or old.identity.resolved else old.body


def _offers(
    fresh: Sequence[_Found], patches: Mapping[str, str], standing: Sequence[Posted]
) -> Iterator[Offer]:
    """Errors first. No two share a line, as applying one would spoil the other."""
    taken = {(each.path, line) for each in standing for line in each.lines}
    news = [each for level in (Level.ERROR, Level.WARNING) for each in fresh if each.finding.level is level]
    for offer in filter(None, (each.offer(patches) for each in news)):
        lines = {(offer.path, line) for line in offer.lines}
        if taken.isdisjoint(lines):
            taken |= lines
            yield offer
