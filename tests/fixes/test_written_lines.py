"""The line that a finding is put on, among those that the change wrote."""

import textwrap
from dataclasses import replace

import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.diagnose.judges.failures import FailingTest
from bot.fixes.bisection import Regression
from bot.fixes.hunks import ChangeParts
from bot.fixes.project import ProjectFiles
from bot.fixes.regressions import on_culprits, on_written_line
from bot.fixes.written_lines import WrittenLines
from bot.model import Kind, Location
from bot.run.failure import Failure, FailureKind
from tests.diagnose.test_grouping import COMMON, changed

OLD = """
import torch.distributed as dist

class Model:
    def __init__(self, size):
        self.size = size

    def loss(self, x):
        x = x * 2
        dist.all_reduce(x)
        return x

def main():
    return Model(8)
"""
ASSERTION = Location("test_it.py", 2)


class Change:
    def __init__(self, repo, *edits, test="assert loss() == reference()", more=()):
        new = OLD
        for old, replacement in edits:
            assert old in new
            new = new.replace(old, replacement)
        commit = repo.commit({"lib.py": OLD, "test_it.py": f"def test_it():\n    {test}\n"})
        repo.write({"lib.py": new, **dict(more)})
        self.head = Codebase(repo.root)
        base = BaseCodebase(self.head, commit, changed_files(repo.root, commit))
        self.written, self.parts = WrittenLines(base), ChangeParts(base, ProjectFiles(self.head))

    def at(self, text):
        lines = self.head.read("lib.py").decode().splitlines()
        return Location("lib.py", next(at for at, line in enumerate(lines, 1) if text in line))

    def part(self, text):
        pieces = (each for part in self.parts.largest for each in self.parts.smaller(part))
        return next(each for each in pieces if self.at(text).line in each.hunk.new)

    def lines(self, evidence, culprits, others=()):
        culprits = tuple(map(self.part, culprits))
        regression = Regression((*culprits, *map(self.part, others)), culprits)
        return [self.text(each) for each in on_culprits(evidence, regression, self.written, self.head)]

    def text(self, evidence):
        return self.head.line(evidence.location.path, evidence.location.line).strip()


def failed(*frames, kind=FailureKind.RAISED):
    frames = (ASSERTION, *frames)
    failure = Failure(kind, "AssertionError", frames=frames)
    own = {"location": frames[-1], "trail": frames, "kind": Kind.FAILS_AT_SCALE, "name": failure.name}
    return FailingTest(test="test_it", failure=failure, **own, **COMMON)


def helper(body):
    return "class Model:", f"def scaled(x):\n{textwrap.indent(body, '    ')}\n\nclass Model:"


CALL = "x = x * 2", "x = scaled(x)"


@pytest.mark.parametrize(
    ("edits", "culprit", "line"),
    [
        ([CALL, helper("x = x + 1\nreturn x / dist.get_world_size()")], "= scaled", "return x / dist.get_w"),
        ([CALL, helper("return x + 1")], "= scaled", "x = scaled(x)"),
        (
            [CALL, helper("if dist.get_rank() > 9:\n    raise KeyError\nprint(rank)")],
            "= scaled",
            "x = scaled",
        ),
        (
            [CALL, helper("dist.all_reduce(x)"), ("        dist.all_reduce(x)\n", "")],
            "= scaled",
            "x = scaled",
        ),
        ([("x * 2", "x * 3"), helper("return x / dist.get_world_size()")], "x * 3", "x = x * 3"),
        (
            [
                ("x * 2", "x * self.own"),
                ("= size\n", "= size\n        self.own = size // dist.get_world_size()\n"),
            ],
            "x * self.own",
            "self.own = size",
        ),
        (
            [
                ("Model(8)", "Model(8, mean=True)"),
                ("size):\n", "size, mean=False):\n        self.mean = mean\n"),
                (
                    "        return x\n",
                    "        if self.mean:\n            x /= dist.get_rank()\n        return x\n",
                ),
            ],
            "Model(8",
            "x /= dist.get_rank()",
        ),
    ],
    ids=[
        "a function",
        "nothing of devices",
        "a refusal",
        "only moved",
        "not called",
        "an attribute",
        "an option",
    ],
)
def test_a_wrong_result_is_put_on_the_line_behind_the_culprit_that_goes_by_the_devices(
    repo, edits, culprit, line
):
    (found,) = Change(repo, *edits).lines(failed(), [culprit])
    assert found.startswith(line)


def test_an_error_is_put_on_the_new_line_that_raised_it(repo):
    change = Change(repo, CALL, helper("n = dist.get_world_size()\nreturn x[7]"), ("Model(8)", "Model(9)"))
    evidence = failed(change.at("= scaled"), change.at("x[7]"))
    assert change.lines(evidence, ["= scaled"], ["Model(9)"]) == ["return x[7]"]


def test_a_hang_stays_on_the_culprit_where_ranks_wait_elsewhere(repo):
    change = Change(repo, CALL, helper("return x / dist.get_world_size()"))
    evidence = failed(change.at("all_reduce"), kind=FailureKind.DEADLOCK)
    assert change.lines(evidence, ["= scaled"]) == ["x = scaled(x)"]


@pytest.mark.parametrize(
    ("culprits", "others", "findings"),
    [
        (["x * 3", "x + 1"], ["Model(9)"], 1),
        (["x * 3", "x + 1"], [], 2),
        (["x * 3", "Model(9)"], ["x + 1"], 2),
    ],
)
def test_culprits_of_one_function_that_need_other_lines_are_one_finding(repo, culprits, others, findings):
    change = Change(repo, ("x * 2", "x * 3"), ("return x", "return x + 1"), ("Model(8)", "Model(9)"))
    assert len(change.lines(failed(), culprits, others)) == findings


@pytest.mark.parametrize(
    ("test", "ran", "is_moved"),
    [
        ("assert loss() == reference()", ["def loss"], True),
        ("assert loss() == 4.5", ["def loss"], False),
        ("assert loss().shape == reference().shape", ["def loss"], False),
        ("assert loss() == reference() * world_size", ["def loss"], False),
        ("assert loss() == reference()", ["def loss", "def main"], False),
        ("assert loss() == reference()", [], False),
    ],
)
def test_a_comparison_that_cannot_be_bisected_moves_to_the_one_function_that_may_cause_it(
    repo, test, ran, is_moved
):
    edits = ("x * 2", "x * dist.get_rank()"), ("Model(8)", "Model(dist.get_world_size())")
    change = Change(repo, *edits, test=test)
    found = on_written_line(failed(), [*map(change.at, ran)], change.written, change.head)
    assert change.text(found) == ("x = x * dist.get_rank()" if is_moved else test)


def test_a_reversal_of_another_line_names_it(repo):
    change = Change(repo, CALL, helper("return x + 1"))
    step = change.parts.reversal([change.part("= scaled")], change.at("x + 1"))
    assert step.summary == f"take back the change to {change.at('= scaled')}"


@pytest.mark.parametrize(("function", "line"), [("def loss", "x = x + 3"), ("def scaled", "def scaled(x):")])
def test_a_value_that_cannot_be_bisected_moves_to_a_changed_line_of_an_old_function(repo, function, line):
    change = Change(repo, ("x * 2", "x + 3"), helper("return x + 1"))
    evidence = replace(changed("test_it", 1), location=change.at(function))
    assert change.text(on_written_line(evidence, [], change.written, change.head)) == line


def test_a_line_that_computes_with_the_rank_comes_before_one_that_asks_for_it(repo):
    change = Change(repo, CALL, helper("rank = dist.get_rank()\nreturn x + rank % 2"))
    assert change.lines(failed(), ["= scaled"]) == ["return x + rank % 2"]


def test_a_helper_for_a_collective_in_another_file_is_not_blamed(repo):
    helpers = "import torch.distributed as dist\ndef scaled(x):\n    dist.all_gather([x], x)\n"
    assert Change(repo, CALL, more={"comm.py": helpers}).lines(failed(), ["= scaled"]) == ["x = scaled(x)"]


def test_an_old_function_that_is_edited_too_is_not_blamed_for_its_new_caller(repo):
    change = Change(repo, ("x * 2", "2 * x"), ("Model(8)", "Model(8).loss(None)"))
    evidence = failed(change.at("Model(8)"), change.at("2 * x"))
    assert change.lines(evidence, ["Model(8)"]) == ["return Model(8).loss(None)"]
