"""Reports with fixes, as a review would give them."""

import difflib

from bot.model import Finding, Fix, Report, SweptTest

PATH = "tests/test_mixer.py"
TEST = f"{PATH}::test_rows"


def diff(before, after, path=PATH):
    lines = ([f"{line}\n" for line in text.split("\n")[:-1]] for text in (before, after))
    return "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}"))


def finding(text, line, new, test=TEST, verified=True, **more):
    """At that line of the text, with a fix that puts `new` in its place."""
    lines = text.split("\n")
    fixed = "\n".join([*lines[: line - 1], *([new] if new else []), *lines[line:]])
    fix = Fix(diff=diff(text, fixed), verified=verified, summary="follow the devices", counts=(1, 2))
    facts = {"kind": "indivisible", "evidence": "reproduced", "level": "error", "path": PATH, "fix": fix}
    facts |= {"message": "1 test fails on 2 devices", "tests": (test,), "failing_counts": (2,)}
    return Finding(**{**facts, "line": line, "source": lines[line - 1], **more})


def report(*findings, outcomes=None, **more):
    failing = {test: {1: "passed", 2: "failed"} for each in findings for test in each.tests}
    rows = {TEST: {1: "passed", 2: "passed"}, **failing} if outcomes is None else outcomes
    tests = [SweptTest(id=test, outcomes=row) for test, row in rows.items()]
    verdict = "failed" if findings else "passed"
    return Report(**{"verdict": verdict, "findings": findings, "tests": tests, "counts": (1, 2), **more})
