"""Words each cause as a finding."""

import shlex
from collections.abc import Iterable, Sequence

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence
from bot.model import Basis, Finding, Fix, Kind, Level, Location
from bot.render.failures import describe
from bot.rules import copies_of
from bot.rules.evidence import StaticEvidence
from bot.run.results import family
from bot.run.topology import device_counts, named

MAX_SOURCE_CHARS = 300
_ON_THE_BASE = "The base commit has this too."
_SUSPECTED = {
    Kind.INDIVISIBLE: "a fixed size may not split over every count",
    Kind.DROPPED_TOKENS: "a division by the count may drop a remainder",
    Kind.FAILS_AT_SCALE: "it may fail on several hosts",
    Kind.MISMATCH: "a result may depend on the count",
    Kind.HANG: "only some ranks may reach a collective",
    Kind.DEVICE_BINDING: "a rank may work on the wrong CUDA device",
}


def reproduced(group: Sequence[Evidence], head: Codebase, has_base: bool, options: Sequence[str]) -> Finding:
    """`options` are those that its command needs beside the test and the counts."""
    first = group[0]
    tests = tuple(dict.fromkeys(each.test for each in group))
    failing = sorted({topology for each in group for topology in each.failing})
    passing = sorted(set.intersection(*(set(each.passing) for each in group)) - set(failing))
    # A parameter that exists only at the larger count cannot be named at the smaller.
    test = first.test if first.exists_at_baseline else family(first.test)
    # A test that needs others is run with its whole file.
    test = first.entry.id if first.beside else test
    example = first.example
    # The title speaks of tests or of scripts.
    alike = {each.test for each in group if type(each.entry) is type(first.entry)}
    counts = sorted({*device_counts([first.baseline, example]), example.saved_on} - {0})
    sizes = ["--counts", ",".join(map(str, counts))]
    sizes += ["--hosts", f"1,{example.hosts}"] * (example.hosts > 1)
    # `run` ends with the launch line.
    command, *arguments = first.entry.arguments(
        test, sizes, [f"{name}={size}" for name, size in example.axes]
    )
    arguments = [*options, *arguments] if command == "run" else [*arguments, *options]
    return Finding(
        kind=first.kind,
        evidence=Basis.REPRODUCED,
        level=first.level,
        path=first.location.path,
        line=first.location.line,
        message="\n".join(
            filter(None, [first.title(len(alike), failing, passing), *_details(first, has_base)])
        ),
        tests=tests,
        failing_counts=device_counts(failing),
        passing_counts=tuple(each for each in device_counts(passing) if each not in device_counts(failing)),
        failing_topologies=tuple(str(each) for each in failing if not each.is_plain),
        introduced=first.introduced,
        fix=_joint_fix(group),
        command=shlex.join(["ranksweep", command, *arguments]),
        source=_source(head, first.location),
        traceback=_traceback(first, head),
        copies=copies_of(head, first.location) if first.kind is Kind.DROPPED_TOKENS else (),
    )


def suspected(found: StaticEvidence, head: Codebase, fix: Fix | None) -> Finding:
    place, is_old = found.location, found.introduced is False
    title = "a size may round down to 0" if found.may_be_zero else _SUSPECTED[found.kind]
    title = found.title or title
    path = found.traced_in or place.path
    path = f"./{path}" if path.startswith("-") else path
    return Finding(
        kind=found.kind,
        evidence=Basis.SUSPECTED,
        level=Level.NOTE if is_old else Level.WARNING,
        path=place.path,
        line=place.line,
        message="\n".join([title, f"{found.message} {found.sibling}".rstrip(), *[_ON_THE_BASE] * is_old]),
        introduced=found.introduced,
        fix=fix,
        command=shlex.join(["ranksweep", "check", path, "--static-only"]),
        source=_source(head, place),
        copies=found.copies,
    )


def with_hint_to_suppress(finding: Finding, kinds: set[str]) -> Finding:
    """`kinds` are those that a comment on its line suppresses."""
    if finding.kind in kinds or kinds <= {*Kind}:
        return finding
    hint = f"The comment here names no kind, or an unknown one; this one needs `ignore[{finding.kind}]`."
    return finding.model_copy(update={"message": f"{finding.message}\n{hint}"})


def _details(evidence: Evidence, has_base: bool) -> list[str]:
    seen = (
        f"On {named([evidence.example])}, {describe(evidence.failure)}"
        if evidence.failure
        else evidence.detail
    )
    seen = "\n".join([seen, *evidence.hints])
    lines = [f"{seen.rstrip('.')}." if evidence.reason else seen, evidence.reason, evidence.why_no_fix]
    if evidence.entry.label:
        lines.append(
            "This line is where the change that set off the suite begins; the cause may lie elsewhere in it."
        )
        lines.append("It could not be compared with the base." * (has_base and evidence.introduced is None))
    if evidence.is_excused_by_pin:
        return [*lines, "The project pins the CPU platform and a count, so no host runs it at another count."]
    if evidence.pinned:
        lines.append("The tests pin another count. The library's users do not, and the base works here.")
    return [*lines, _ON_THE_BASE] if evidence.introduced is False else lines


def _joint_fix(group: Sequence[Evidence]) -> Fix | None:
    fixes = [each.fix for each in group if each.fix]
    verified = all(fix.verified for fix in fixes)
    counts = tuple(sorted({count for fix in fixes for count in fix.counts})) if verified else ()
    return fixes[0].model_copy(update={"verified": verified, "counts": counts}) if fixes else None


def _source(head: Codebase, place: Location) -> str:
    return head.line(place.path, place.line)[:MAX_SOURCE_CHARS]


def _traceback(evidence: Evidence, head: Codebase) -> str:
    if not (failure := evidence.failure) or evidence.entry.label:
        return failure.log if failure else ""
    frames = (f"{at}\n    {head.line(at.path, at.line).strip()[:MAX_SOURCE_CHARS]}" for at in evidence.trail)
    return "\n".join([*frames, "" if failure.is_of_ranks else f"{failure.name}: {failure.message}"]).rstrip()


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda each: (list(Level).index(each.level), each.path, each.line)))
