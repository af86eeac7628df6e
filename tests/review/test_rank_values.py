"""Real ranks over gloo, on the project in tests/cases/rank_values. One spawn runs all its scenarios."""

import pytest

from bot.model import Basis, Kind, Status
from tests.conftest import case_repo
from tests.projects import outcomes


@pytest.fixture(scope="module")
def report(reviewed):
    return reviewed("rank_values")


FAULTS = [
    ("counts the padding", Kind.MISMATCH, "instead of 6.3509"),
    ("uneven rows", Kind.MISMATCH, "`mean_of_means` that all ranks share"),
    ("uneven DTensor", Kind.MISMATCH, "`mean_of_shards` that all ranks share"),
    ("summed", Kind.MISMATCH, "the gradient of `0.weight` is 3 times as large"),
    ("unweighted", Kind.MISMATCH, "the gradient of `0.weight` differs"),
    ("averaged sums", Kind.MISMATCH, "the gradient of `0.weight` is 3 times as small"),
    ("tail", Kind.DROPPED_TOKENS, "no rank gets position 12"),
]


@pytest.mark.parametrize(("comment", "kind", "words"), FAULTS)
def test_a_silent_fault_in_ranks_is_reproduced_on_its_line(report, comment, kind, words):
    (found,) = [each for each in report.findings if each.source.endswith(f"# {comment}")]
    assert (found.kind, found.evidence, found.failing_counts) == (kind, Basis.REPRODUCED, (3,))
    assert words in found.message


def test_sound_code_is_silent_and_its_suspicions_are_cleared(report):
    assert [each.path for each in report.findings] == ["faulty.py"] * len(FAULTS)
    assert not report.unchecked
    assert outcomes(report) == {"test_everything": {1: Status.PASSED, 3: Status.PASSED}}


def test_the_rules_alone_suspect_the_sound_code(tmp_path):
    suspected = case_repo(tmp_path, "rank_values").report("--static-only").findings
    assert Kind.HANG in {each.kind for each in suspected if each.path == "sound.py"}
