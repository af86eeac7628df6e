"""The report as SARIF 2.1.0, for code scanning and editors."""

import hashlib
import json
from importlib.metadata import version
from urllib.parse import quote

from bot.model import Finding, Location, Report, Verdict
from bot.render.words import explanation


def sarif(report: Report) -> str:
    kinds = sorted({finding.kind for finding in report.findings})
    driver = {"name": "ranksweep", "version": version("ranksweep"), "rules": [{"id": kind} for kind in kinds]}
    notifications = [
        {
            "level": "warning" if item.gap else "note",
            "message": _message(f"Not checked: {item.what}: {item.why}"),
        }
        for item in report.unchecked
    ]
    invocation = {
        "executionSuccessful": report.verdict is not Verdict.COULD_NOT_CHECK,
        "toolExecutionNotifications": notifications,
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "results": list(map(_result, report.findings)),
    }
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
    }


def _message(text: str) -> dict[str, str]:
    # In SARIF's plain text, `[text](target)` is a link.
    return {"text": text.replace("](", "]\\(")}


def _location(place: Location) -> dict[str, object]:
    artifact = {"uri": quote(place.path, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": max(1, place.line)}}}
