import re

import pytest

from bot.model import Basis, Level, Verdict
from tests.projects import COUNT, GUARDED, LOSSY, SHARE_TEST, failing_above, places, review


def levels(report):
    return [(finding.level, finding.introduced) for finding in report.findings]


def test_an_old_failure_is_a_note_and_a_new_one_an_error(repo):
    base = {"test_old.py": failing_above(2), "test_new.py": failing_above(8)}
    change = {"test_old.py": None, "test_moved.py": failing_above(2), "test_new.py": failing_above(3)}
    report = review(repo, base, change, "test_moved.py", "test_new.py")
    assert [(f.path, f.level, f.introduced) for f in report.findings] == [
        ("test_new.py", Level.ERROR, True),
        ("test_moved.py", Level.NOTE, False),
    ]


def test_a_base_that_fails_later_in_the_test_does_not_excuse_a_new_failure(repo):
    test = """
        from devices import count
        from limit import MOST

        def test_it():
            assert count() <= MOST
            assert count() <= 3
    """
    report = review(repo, {"limit.py": "MOST = 8", "test_it.py": test}, {"limit.py": "MOST = 2"})
    assert places(report) == [(Level.ERROR, "test_it.py:5")]


def test_notes_alone_pass(repo):
    report = review(repo, {"test_it.py": failing_above(2)}, {"test_it.py": failing_above(3)})
    assert (report.verdict, levels(report)) == (Verdict.PASSED, [(Level.NOTE, False)])


@pytest.mark.parametrize("install", [pytest.param("path", marks=pytest.mark.slow), "finder"])
def test_an_editable_install_does_not_lead_the_base_run_into_the_change(repo, tmp_path, install):
    (tmp_path / "site").mkdir()
    hooks = {
        "path": f"import sys; sys.path.append({str(repo.root / 'lib')!r})",
        "finder": "import importlib.machinery as m, sys\nclass F:\n    def find_spec(name, *_):\n"
        f"        return m.PathFinder.find_spec(name, [{str(repo.root / 'lib')!r}])\nsys.meta_path.append(F)",
    }
    (tmp_path / "site/sitecustomize.py").write_text(hooks[install])
    test = "from devices import count\nfrom limit import MOST\n\ndef test_it():\n    assert count() <= MOST\n"
    base = {"lib/limit.py": "MOST = 8", "test_it.py": test}
    report = review(repo, base, {"lib/limit.py": "MOST = 2"}, "test_it.py", PYTHONPATH=str(tmp_path / "site"))
    assert levels(report) == [(Level.ERROR, True)]


def test_paths_named_on_the_default_branch_have_no_base(repo):
    repo.commit({"devices.py": COUNT, "test_it.py": failing_above(2)})
    report = repo.report("test_it.py", "--counts", "1,4")
    assert (report.base, levels(report)) == (None, [(Level.ERROR, None)])


def test_removing_a_guard_brings_a_loss_in(repo):
    report = review(repo, {"shares.py": GUARDED, "test_share.py": SHARE_TEST}, {"shares.py": LOSSY})
    assert levels(report) == [(Level.ERROR, True)]
    assert (report.findings[0].evidence, report.findings[0].line) == (Basis.REPRODUCED, 2)


def test_a_new_test_of_an_old_lossy_function_is_a_note(repo):
    report = review(repo, {"shares.py": LOSSY}, {"test_share.py": SHARE_TEST})
    assert levels(report) == [(Level.NOTE, False)]


def test_renaming_an_old_lossy_function_is_a_note(repo):
    base = {"shares.py": LOSSY, "test_share.py": SHARE_TEST}
    report = review(repo, base, {path: re.sub(r"share\b", "portion", text) for path, text in base.items()})
    assert levels(report) == [(Level.NOTE, False)]


def test_a_copy_that_the_change_left_unfixed_is_reported(repo):
    base = {"shares.py": LOSSY, "other/shares.py": LOSSY, "test_share.py": SHARE_TEST}
    (found,) = review(repo, base, {"shares.py": GUARDED}).findings
    assert (found.path, found.level, found.evidence) == ("other/shares.py", Level.WARNING, Basis.SUSPECTED)


def test_identical_copies_are_one_finding(repo):
    change = {"shares.py": LOSSY, "other/shares.py": LOSSY, "test_share.py": SHARE_TEST}
    (found,) = review(repo, {}, change).findings
    assert (found.path, found.evidence) == ("shares.py", Basis.REPRODUCED)
    assert list(map(str, found.copies)) == ["other/shares.py:2"]


def test_only_the_changed_test_runs_and_uncommitted_work_counts(repo):
    repo.commit({"devices.py": COUNT, "test_it.py": failing_above(8) + failing_above(8, "test_other")})
    repo.write({"test_it.py": failing_above(8) + failing_above(2, "test_other")})
    report = repo.report("--counts", "1,4")
    assert [test.id for test in report.tests] == ["test_it.py::test_other"]
    assert levels(report) == [(Level.ERROR, True)]


@pytest.mark.parametrize(("was", "expected"), [(2, [(Level.ERROR, "share.py:2")]), (3, [])])
def test_a_test_that_one_device_skips_and_all_others_fail_is_judged_by_the_base(repo, was, expected):
    test = """
        import pytest
        from devices import count
        from share import double

        def test_it():
            if count() < 2:
                pytest.skip("needs two devices")
            assert double(count()) == 2 * count()
    """
    source = "def double(n):\n    return %d * n\n"
    report = review(repo, {"share.py": source % was, "test_it.py": test}, {"share.py": source % 4})
    assert places(report) == expected
    assert ["it passes at no count" in each.why for each in report.unchecked] == [True] * (not expected)


def test_a_failure_that_is_chance_at_the_smaller_count_is_confirmed_at_the_larger(repo, tmp_path):
    test = f"""
        from pathlib import Path
        from devices import count

        def test_it():
            seen = Path({str(tmp_path)!r}, f"seen-{{count()}}")
            is_first = not seen.exists()
            seen.touch()
            assert count() == 1 or (count() == 2 and not is_first)
    """
    report = review(repo, {}, {"test_it.py": test}, counts="1,2,4")
    assert [each.failing_counts for each in report.findings] == [(4,)]
