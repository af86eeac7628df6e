import pytest
from markdown_it import MarkdownIt

from bot.model import Finding, Report, SweptTest, Unchecked
from bot.render.joining import Standing, join
from bot.render.markdown import MAX_BYTES
from bot.render.side_by_side import side_by_side

TEST, KERNEL = "tests/test_ring.py::test_exchange", "tests/test_ring.py::test_kernel"


def finding(evidence, line=7, **changes):
    level = "error" if evidence == "reproduced" else "warning"
    usual = {"kind": "indivisible", "path": "ring.py", "message": f"it is {evidence}\nThe details."}
    return Finding(**{**usual, "evidence": evidence, "level": level, "line": line, **changes})


def report(*findings, tests=None, **changes):
    rows = {TEST: ["passed", "passed"]} if tests is None else tests
    swept = [SweptTest(id=test, outcomes=dict(enumerate(row, 1))) for test, row in rows.items()]
    usual = {"verdict": "passed", "counts": [1, 2], "head": "a" * 40}
    return Report(**{**usual, "findings": findings, "tests": swept, **changes})


SUSPICION = finding("suspected")


@pytest.mark.parametrize(
    ("gpu", "standings"),
    [
        (report(finding("reproduced")), [Standing.CONFIRMED]),
        (report(), [Standing.CLEARED]),
        (report(SUSPICION), [Standing.UNSETTLED]),
        (report(suppressed=[SUSPICION]), [Standing.UNSETTLED]),
        (report(tests={}), [Standing.UNSETTLED]),
        (report(tests={TEST: ["passed", "not-run"]}), [Standing.UNSETTLED]),
        (report(verdict="could-not-check"), [Standing.UNSETTLED]),
        (report(unchecked=[Unchecked(what="ring.py", why="SyntaxError")]), [Standing.UNSETTLED]),
        (report(finding("reproduced", line=30)), [Standing.GPU_ONLY, Standing.UNSETTLED]),
    ],
)
def test_only_a_run_that_exercised_a_suspicion_settles_it(gpu, standings):
    assert [each.standing for each in join(report(SUSPICION), gpu)] == standings


def test_finding_is_shown_once_and_a_clean_gpu_run_does_not_clear_what_cpu_reproduced():
    cpu = report(finding("reproduced"), finding("reproduced", line=9))

    joined = join(cpu, report(finding("reproduced")))

    assert [(each.finding.line, each.standing) for each in joined] == [
        (7, Standing.BOTH),
        (9, Standing.CPU_ONLY),
    ]


def test_a_failure_on_gpus_is_the_one_whose_cause_the_cpu_found():
    cpu = report(finding("reproduced", line=1, tests=[TEST]), finding("reproduced", line=2, tests=[KERNEL]))

    joined = join(cpu, report(finding("reproduced", tests=[TEST, KERNEL])))

    assert [(each.finding.line, each.standing) for each in joined] == [(1, Standing.BOTH), (2, Standing.BOTH)]


@pytest.mark.parametrize("platform", ["cuda", "simulated"])
def test_what_users_read(platform, snapshot):
    cpu = report(
        SUSPICION,
        finding("suspected", line=20),
        tests={TEST: ["needs-gpu"] * 2, KERNEL: ["needs-gpu"] * 2, "tests/test_a.py::test_a": ["passed"] * 2},
        unchecked=[Unchecked(what=test, why="needs a GPU", needs_gpu=True) for test in (TEST, KERNEL)],
    )
    gpu = report(
        finding("reproduced", tests=[TEST]),
        tests={TEST: ["passed", "failed"], KERNEL: ["passed", "passed"]},
        unchecked=[Unchecked(what="4 and 8 devices", why="the runner has 2 GPUs", gap=True)],
        verdict="failed",
        platform=platform,
        devices=2,
    )

    assert side_by_side(cpu, gpu) == snapshot


def test_two_huge_hostile_reports_fit_one_comment_and_stay_text():
    text = "`<img src=x> @all |" * 200
    names = [f"{number}{text}" for number in range(40)]
    unchecked = [Unchecked(what=name, why=name) for name in names]
    tests = dict.fromkeys(names, ("passed", "failed"))
    shown = [finding("reproduced", line, message=text, path=text, tests=names) for line in range(40)]
    cleared = [finding("suspected", line, path=text + "x") for line in range(40)]
    passing = {**tests, TEST: ["passed", "passed"]}

    comment = side_by_side(
        report(*shown, *cleared, tests=tests, unchecked=unchecked), report(tests=passing, unchecked=unchecked)
    )

    assert len(comment.encode()) <= MAX_BYTES
    assert "cleared" in comment
    assert "<img" not in MarkdownIt().enable("table").render(comment)
