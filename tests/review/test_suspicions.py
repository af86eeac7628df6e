from bot.model import Basis, Kind, Verdict
from tests.projects import LOSSY, SHARE_TEST

OVERRIDES = """
    import jax
    import pytest

    def build(batch=None):
        if batch is None:
            batch = jax.device_count()
        return batch

    def test_harmless():
        assert build(batch=1)

    @pytest.mark.skipif(jax.default_backend() != "tpu", reason="needs a TPU")
    def test_never_run():
        assert build(batch=3)
"""


def test_a_passing_run_removes_a_suspicion_and_a_skipped_one_leaves_it(repo):
    repo.write({"test_sizes.py": OVERRIDES})
    assert [found.line for found in repo.report("--static-only").findings] == [10, 14]
    (found,) = repo.report("--counts", "1,2").findings
    assert (found.kind, found.evidence, found.line) == (Kind.INDIVISIBLE, Basis.SUSPECTED, 14)


def test_a_replay_that_loses_nothing_removes_a_suspicion(repo):
    # The guard is in a table, where the rule cannot follow it.
    guarded = LOSSY.replace("each =", "CHECKS['even'](items, world_size)\n        each =")
    checks = "    CHECKS = {'even': lambda xs, n: dict(zip(xs[::n], xs[n - 1 :: n], strict=True))}\n"
    repo.write({"shares.py": guarded + checks, "test_share.py": SHARE_TEST})
    assert [found.evidence for found in repo.report("--static-only").findings] == [Basis.SUSPECTED]
    assert not repo.report().findings


def test_static_only_runs_nothing(repo, tmp_path):
    repo.write({"conftest.py": f"open({str(tmp_path / 'ran')!r}, 'w')", "test_share.py": SHARE_TEST})
    report = repo.report("--static-only")
    assert (report.static_only, report.tests) == (True, ())
    assert not (tmp_path / "ran").exists()


def test_a_file_that_does_not_parse_is_unchecked_and_the_rest_goes_on(repo):
    repo.write({"shares.py": LOSSY, "broken.py": "def f(:\n"})
    report = repo.report("--static-only")
    assert (report.verdict, [found.path for found in report.findings]) == (
        Verdict.PARTLY_CHECKED,
        ["shares.py"],
    )
    assert [(item.what, item.why[:21]) for item in report.unchecked] == [
        ("broken.py", "SyntaxError at line 1")
    ]


def test_a_failing_test_and_the_loss_behind_it_are_one_finding(repo):
    test = """
        import os
        from shares import share

        def test_all_arrive():
            n = int(os.environ["XLA_FLAGS"].rpartition("=")[2])
            assert sum((share(list(range(6)), rank, n) for rank in range(n)), []) == list(range(6))
    """
    repo.write({"shares.py": LOSSY, "test_share.py": test})
    assert [(found.kind, found.path) for found in repo.report().findings] == [
        (Kind.DROPPED_TOKENS, "shares.py")
    ]
