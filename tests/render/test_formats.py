import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.model import Finding, Fix, JudgedTraining, Report, SweptTest, TrainingStep, Unchecked, Verdict
from bot.render import FORMATS, early
from bot.render.markdown import MAX_BYTES, markdown
from bot.render.terminal import text
from bot.render.words import headline

TEST = "tests/test_mixer.py::test_dispatch"
FINDING = Finding(
    kind="indivisible",
    evidence="reproduced",
    level="error",
    path="tests/test_mixer.py",
    line=41,
    message="1 test passes on 1 device and fails on 2 and 4\n"
    'On 2 devices, axis 0 has size 1; mesh axis "fsdp" splits it 2 ways',
    tests=[TEST],
    failing_counts=[2, 4],
    passing_counts=[1],
    command=f"ranksweep check {TEST} --counts 1,2",
    source="    layer = build(batch=1)",
    traceback="mixer.py:9\n    return jax.device_put(x, layout)\nIndivisibleError: ...",
    copies=[{"path": "old/test mixer.py", "line": 7}],
)
REPORT = Report(
    verdict=Verdict.FAILED,
    findings=[FINDING],
    tests=[
        SweptTest(id=TEST, outcomes={1: "passed", 2: "failed", 3: "failed", 4: "crashed"}),
        SweptTest(id="tests/test_mixer.py::test_fine", outcomes=dict.fromkeys([1, 2, 3, 4], "passed")),
    ],
    unchecked=[Unchecked(what="tests/test_mixer.py::test_ragged", why="needs a GPU: ragged-all-to-all")],
    counts=[1, 2, 4],
    probe_counts=[3],
    head="0123456789abcdef",
)


@pytest.mark.parametrize("name", ["text", "markdown"])
def test_what_users_read(name, snapshot):
    assert FORMATS[name](REPORT) == snapshot


FIX = Fix(
    diff="--- a/tests/test_mixer.py\n+++ b/tests/test_mixer.py\n@@ -40,2 +40,2 @@\n def test_dispatch():\r\n"
    "-    layer = build(batch=1)\r\n+    layer = build()\r\n",
    verified=True,
    summary="drop `batch=1`; the default is `jax.device_count()`",
    counts=[1, 2, 4],
)


def with_fixes(*fixes):
    return REPORT.model_copy(
        update={"findings": tuple(FINDING.model_copy(update={"fix": fix}) for fix in fixes)}
    )


@pytest.mark.parametrize("name", ["text", "markdown"])
def test_how_fixes_read(name, snapshot):
    unverified = FIX.model_copy(update={"verified": False, "counts": (), "caution": "Ranks may wait."})
    assert FORMATS[name](with_fixes(FIX, unverified)) == snapshot


def test_a_diff_is_shown_whole_or_not_at_all():
    comment = markdown(with_fixes(FIX.model_copy(update={"diff": FIX.diff * 100})))
    assert "too long to show" in comment
    assert "@@" not in comment


def test_sarif_replaces_only_the_changed_lines():
    (fix,) = json.loads(FORMATS["sarif"](with_fixes(FIX)))["runs"][0]["results"][0]["fixes"]
    (change,) = fix["artifactChanges"]
    assert change["artifactLocation"]["uri"] == "tests/test_mixer.py"
    assert change["replacements"] == [
        {
            "deletedRegion": {"startLine": 41, "startColumn": 1, "endLine": 42, "endColumn": 1},
            "insertedContent": {"text": "    layer = build()\r\n"},
        }
    ]


def test_json_reads_back():
    assert Report.model_validate_json(FORMATS["json"](REPORT)) == REPORT


def test_sarif_has_the_finding_and_what_was_not_checked():
    (run,) = json.loads(FORMATS["sarif"](REPORT))["runs"]
    (result,) = run["results"]
    assert (result["ruleId"], result["level"]) == ("indivisible", "error")
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": 41}
    assert (
        result["relatedLocations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "old/test%20mixer.py"
    )
    assert "test_ragged" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_a_sarif_alert_keeps_its_identity_when_its_line_moves():
    def fingerprint(line):
        report = REPORT.model_copy(update={"findings": (FINDING.model_copy(update={"line": line}),)})
        return json.loads(FORMATS["sarif"](report))["runs"][0]["results"][0]["partialFingerprints"]

    assert fingerprint(41) == fingerprint(50)


@pytest.mark.parametrize(
    ("update", "line"),
    [
        ({}, "No findings in 2 tests on 1, 2 and 4 devices; 1 not checked"),
        ({"static_only": True, "unchecked": ()}, "No findings by the rules alone; no test was run"),
        ({"verdict": Verdict.COULD_NOT_CHECK}, "Could not check"),
        (
            {"verdict": Verdict.PARTLY_CHECKED},
            "Partly checked: no findings in 2 tests on 1, 2 and 4 devices; 1 not checked",
        ),
    ],
)
def test_the_headline_says_how_far_the_review_went(update, line):
    assert headline(REPORT.model_copy(update={"verdict": Verdict.PASSED, "findings": (), **update})) == line


def with_text(words, copies=1):
    update = dict.fromkeys(["path", "command", "source", "traceback"], words)
    update["fix"] = Fix(diff=words, verified=True, summary=words, caution=words)
    finding = FINDING.model_copy(update={**update, "message": f"@{words}\n{words}", "tests": (words,)})
    return REPORT.model_copy(
        update={
            "findings": (finding,) * copies,
            "tests": (REPORT.tests[0].model_copy(update={"id": words}),) * copies,
            "unchecked": tuple(Unchecked(what=words, why=f"{n}{words}") for n in range(copies)),
        }
    )


PIECES = [
    "@EVIL",
    "<EVIL>",
    "[EVIL](x)",
    "`",
    "```",
    "|",
    "\\",
    "\n",
    "\r",
    " ",
    "</details>",
    "\x1b[2J",
    "~~~",
]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_the_text_of_a_pull_request_stays_text(words):
    report = with_text(f"{words}EVIL")
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown(report))
    tokens = [token for block in blocks for token in (block.children or [block])]
    assert {token.type for token in tokens if "EVIL" in token.content} == {"code_inline", "fence"}
    assert tokens[-1].type == "paragraph_close"
    assert not set(text(report)) & set("\x1b\r")


def test_the_headline_names_only_topologies_that_hold_no_markup():
    names = dict.fromkeys(["2 hosts \N{MULTIPLICATION SIGN} 2 devices, tp=2", "@EVIL [a](b)"], "passed")
    tests = [SweptTest(id=TEST, outcomes={1: "passed"}, topologies=names)]
    line = headline(Report(verdict="passed", counts=[1], tests=tests))
    assert line == "No findings in 1 test on 1 device, and on 2 hosts \N{MULTIPLICATION SIGN} 2 devices, tp=2"


def test_the_terminal_counts_the_training_that_it_leaves_out():
    runs = [JudgedTraining(test=f"script:{n}", topology="2", judged={"replicas": True}) for n in range(12)]
    blocks = text(Report(verdict="passed", training=runs)).split("\n\n")
    assert blocks[9:11] == ["training in script:9, judged by: replicas", "and training in 2 more"]


def test_a_step_whose_difference_has_no_figure_is_not_shown_as_zero():
    missing = dict.fromkeys(("loss", "norm", "gradient", "clipped", "update"))
    step = TrainingStep(step=1, norm_on_one=1, agrees=False, **missing)
    run = JudgedTraining(test="script:a", topology="2", judged={"one device": False}, steps=[step])
    assert "not finite ✗" in text(Report(verdict="passed", training=[run]))


def test_an_early_finding_survives_text_that_is_not_utf8():
    finding = FINDING.model_copy(update={"path": "s\udcff.py", "message": "no file \udcff\nhere"})
    (line,) = early.as_json(finding).encode().splitlines()
    assert (early.from_json(line).path, early.from_json(line).message) == ("s?.py", "no file ?\nhere")


def test_a_huge_report_fits_a_comment_and_says_what_was_left_out():
    comment = markdown(with_text("\N{GRINNING FACE}" * 9000, copies=300))
    assert len(comment.encode()) <= MAX_BYTES
    assert "more findings did not fit" in comment
