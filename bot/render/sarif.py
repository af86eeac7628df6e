"""The report as SARIF 2.1.0, for code scanning and editors."""

import hashlib
import json
from importlib.metadata import version
from itertools import groupby
from urllib.parse import quote

from bot.analysis.patch import LineChange, line_changes
from bot.model import Finding, Fix, Location, Report, Verdict
from bot.render.words import Notice, explanation, fix_notes, headline, notices


def sarif(report: Report) -> str:
    remarks = list(map(_notice, notices(report)))
    kinds = sorted({*(each.kind for each in report.findings), *(str(each["ruleId"]) for each in remarks)})
    driver = {"name": "ranksweep", "version": version("ranksweep"), "rules": [{"id": kind} for kind in kinds]}
    notes = ((item.gap, _message(f"Not checked: {item.what}: {item.why}")) for item in report.unchecked)
    notifications = [{"level": "warning" if gap else "note", "message": message} for gap, message in notes]
    invocation = {
        "executionSuccessful": report.verdict is not Verdict.COULD_NOT_CHECK,
        "toolExecutionNotifications": notifications,
    }
    results = [*map(_result, report.findings), *remarks]
    run = {"tool": {"driver": driver}, "invocations": [invocation], "results": results}
    run |= {"properties": {"summary": headline(report)}} if report.coverage else {}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: Finding) -> dict[str, object]:
    # No line number, so that an alert keeps its identity when code above it moves.
    identity = json.dumps([finding.kind, finding.path, finding.source.strip(), finding.tests[:1]])
    return {
        "ruleId": finding.kind,
        "level": finding.level,
        "message": _message(explanation(finding)),
        "locations": [_location(finding.location)],
        "relatedLocations": [_location(copy) for copy in finding.copies],
        "partialFingerprints": {"ranksweep/v1": hashlib.sha256(identity.encode()).hexdigest()},
        "properties": {"evidence": finding.evidence, "failingCounts": finding.failing_counts},
        **({"fixes": [fix]} if finding.fix and (fix := _fix(finding.fix)) else {}),
    }


def _notice(notice: Notice) -> dict[str, object]:
    return {
        "ruleId": notice.title.replace(" ", "-"),
        "level": "note",
        "message": _message(notice.text),
        "locations": [_location(Location(notice.path, notice.line))],
    }


def _fix(fix: Fix) -> dict[str, object] | None:
    try:
        found = list(line_changes(fix.diff))
    except ValueError:
        return None
    changes = [
        {"artifactLocation": _artifact(path), "replacements": list(map(_replacement, group))}
        for path, group in groupby(found, key=lambda each: each.path)
    ]
    described = {"description": _message("\n".join(fix_notes(fix))), "properties": {"verified": fix.verified}}
    return {**described, "artifactChanges": changes} if changes else None


def _replacement(change: LineChange) -> dict[str, object]:
    """Replaces whole lines with their endings. In SARIF, a byte order mark is not part of line 1."""
    start, stop = change.start, change.start + len(change.old)
    region = {"startLine": start, "startColumn": 1, "endLine": stop, "endColumn": 1}
    if change.old and not change.old[-1].endswith(b"\n"):
        region = {"startLine": start, "endLine": stop - 1}
    text = b"".join(change.new).decode("utf-8-sig", "replace")
    return {"deletedRegion": region, "insertedContent": {"text": text}}


def _message(text: str) -> dict[str, str]:
    # In SARIF's plain text, `[text](target)` is a link.
    return {"text": text.replace("](", "]\\(")}


def _artifact(path: str) -> dict[str, str]:
    return {"uri": quote(path, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}


def _location(place: Location) -> dict[str, object]:
    artifact = _artifact(place.path)
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": max(1, place.line)}}}
