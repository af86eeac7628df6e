"""What the shortcuts save, and the ways in which a count could slip past them."""

from collections import Counter

import pytest

from bot.model import Kind, Status


@pytest.fixture(scope="module")
def diary(tmp_path_factory):
    return tmp_path_factory.mktemp("shortcuts") / "diary"


@pytest.fixture(scope="module")
def report(reviewed, diary):
    return reviewed("shortcuts", DIARY=str(diary))


def test_a_count_that_comes_through_a_fixture_a_cache_or_a_global_is_met(report):
    passing = {test.id.rpartition("::")[2] for test in report.tests if test.outcomes[4] is Status.PASSED}
    assert passing == {
        *("test_blind", "test_blind_after_others_were_turned_back"),
        *("test_leaves_something", "test_needs_it", "test_writes_into_the_tree"),
    }
    assert {finding.kind for finding in report.findings} == {Kind.INDIVISIBLE}
    assert sum(len(finding.tests) for finding in report.findings) == len(report.tests) - len(passing)
    assert report.unchecked == ()


def test_collection_and_tests_that_never_meet_the_count_run_once(report, diary):
    # The rerun that confirms the failures collects again.
    fast = Counter({"blind": 1, "blind-later": 1, "hidden-collected": 1 + 1})
    plain = Counter({"blind": 3, "blind-later": 3, "hidden-collected": 3 + 1})
    assert Counter(diary.read_text().split()) == fast + plain


def test_each_fork_has_its_own_folder_for_the_temporary_files_of_absltest(repo, tmp_path):
    test = """
        import os
        from absl import flags
        from absl.testing import absltest
        flags.FLAGS.mark_as_parsed()
        print("collected", file=open(os.environ["DIARY"], "a"), flush=True)
        class Saving(absltest.TestCase):
            def test_it(self):
                assert self.create_tempdir().full_path.startswith(os.environ["TMPDIR"])
    """
    repo.write({"test_it.py": test})
    report = repo.report("--counts", "1,2", DIARY=str(tmp_path / "diary"))
    assert set(report.tests[0].outcomes.values()) == {Status.PASSED}
    assert (tmp_path / "diary").read_text().split() == ["collected"]
