"""No shortcut may change what a review says."""

from collections import Counter

import pytest

from bot.model import Kind, Status


@pytest.fixture(scope="module")
def both(reviewed, tmp_path_factory):
    def review(shortcuts):
        folder = tmp_path_factory.mktemp("shortcuts")
        (folder / "config.yml").write_text(f"{{counts: [1, 2, 4], probe_counts: [], shortcuts: {shortcuts}}}")
        config = ("--config", str(folder / "config.yml"), "--no-fix-search")
        report = reviewed("shortcuts", *config, DIARY=str(folder / "diary"))
        return report, Counter((folder / "diary").read_text().split())

    return review(True), review(False)


def test_the_report_is_that_of_the_plain_path(both):
    (fast, _), (plain, _) = both
    assert fast == plain.model_copy(update={"head": fast.head, "base": fast.base})


def test_a_count_that_comes_through_a_fixture_a_cache_or_a_global_is_met(both):
    report = both[0][0]
    passing = {test.id.rpartition("::")[2] for test in report.tests if test.outcomes[4] is Status.PASSED}
    assert passing == {
        *("test_blind", "test_blind_after_others_were_turned_back"),
        *("test_leaves_something", "test_needs_it", "test_writes_into_the_tree"),
    }
    assert {finding.kind for finding in report.findings} == {Kind.INDIVISIBLE}
    assert sum(len(finding.tests) for finding in report.findings) == len(report.tests) - len(passing)
    assert report.unchecked == ()


def test_collection_and_tests_that_never_meet_the_count_run_once(both):
    (_, fast), (_, plain) = both
    # The rerun that confirms the failures collects again.
    assert fast == {"blind": 1, "blind-later": 1, "hidden-collected": 1 + 1}
    assert plain == {"blind": 3, "blind-later": 3, "hidden-collected": 3 + 1}
