"""A crash, a hang or a flaky test costs only that test, and a sweep leaves nothing behind."""

import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from bot.model import Kind, Status, Verdict
from tests.projects import COUNT, failing_above, outcomes

ROUGH = """
    import ctypes, os, threading, time
    import pytest
    from devices import count

    def test_abort():
        if count() > 1:
            os.abort()

    def idle():
        time.sleep(60)

    def test_segfault():
        threading.Thread(target=idle, daemon=True).start()
        time.sleep(0.1)
        if count() > 1:
            ctypes.string_at(0)

    def test_exit():
        if count() > 1:
            os._exit(0)

    def test_hang():
        if count() > 1:
            time.sleep(600)

    def test_stop():
        pytest.exit("enough")

    def test_last():
        assert count()
"""


def test_the_tests_after_a_crash_or_a_timeout_still_run(repo):
    repo.write({"devices.py": COUNT, "test_rough.py": ROUGH, ".github/ranksweep.yml": "test_timeout: 2"})
    report = repo.report("--counts", "1,2")
    assert {name: row[2] for name, row in outcomes(report).items()} == {
        "test_abort": Status.CRASHED,
        "test_segfault": Status.CRASHED,
        "test_exit": Status.CRASHED,
        "test_hang": Status.TIMED_OUT,
        "test_stop": Status.NOT_RUN,
        "test_last": Status.PASSED,
    }
    assert {finding.kind for finding in report.findings} == {Kind.FAILS_AT_SCALE}
    assert [finding.source.strip() for finding in report.findings] == [
        *("os.abort()", "ctypes.string_at(0)", "def test_exit():", "time.sleep(600)")
    ]


def test_a_file_that_loads_only_at_small_counts_is_a_finding_and_spares_the_others(repo):
    loads = "import jax\nimport os\nif jax.device_count() > 1:\n    {}\ndef test_it(): ...\n"
    files = {"test_a.py": loads.format("os.abort()"), "test_b.py": loads.format("raise KeyError")}
    repo.write({"devices.py": COUNT, "test_c.py": failing_above(8, "test_fine"), **files})
    report = repo.report("--counts", "1,2")
    assert [str(finding.location) for finding in report.findings] == ["test_a.py:4", "test_b.py:4"]
    assert outcomes(report)["test_fine"] == {1: Status.PASSED, 2: Status.PASSED}


@pytest.mark.parametrize("failures", [1, 3])
def test_a_failure_that_does_not_repeat_is_flaky(repo, tmp_path, failures):
    test = f"""
        from devices import count

        def test_flaky():
            if count() > 1:
                with open({str(tmp_path / "runs")!r}, "a") as runs:
                    runs.write(".")
                    assert runs.tell() > {failures}
    """
    repo.write({"devices.py": COUNT, "test_flaky.py": test})
    report = repo.report("--counts", "1,2")
    assert (report.findings, report.verdict) == ((), Verdict.COULD_NOT_CHECK)
    assert report.unchecked[0].why.startswith("flaky")


def test_a_spent_budget_is_said_and_is_not_green(repo):
    slow = "import time\nfrom devices import count\n\ndef test_slow():\n    time.sleep(600 * count())\n"
    repo.write({"devices.py": COUNT, "test_slow.py": slow, ".github/ranksweep.yml": "budget: 2"})
    report = repo.report()
    assert report.verdict is Verdict.COULD_NOT_CHECK
    assert [item.why for item in report.unchecked] == ["the time budget ran out"]


def test_a_failure_that_the_budget_leaves_no_time_to_retry_unrecorded_is_not_the_tests(repo):
    tests = "import time\n\ndef test_fails():\n    assert False\n\ndef test_slow():\n    time.sleep(600)\n"
    repo.write({"test_it.py": tests, ".github/ranksweep.yml": "budget: 2"})
    assert {item.why for item in repo.report().unchecked} == {"the time budget ran out"}


def test_the_working_tree_is_left_as_it_was_and_ignored_files_are_there(repo):
    test = """
        import pathlib, subprocess
        from devices import count

        def test_it():
            assert pathlib.Path("build/generated.txt").read_text() == "built"
            assert subprocess.check_output(["git", "log", "--format=%s"]).startswith(b"step")
            assert subprocess.check_output(["git", "describe", "--tags"]).strip() == b"v1"
            pathlib.Path("devices.py").write_text("")
            pathlib.Path(f"output-{count()}").touch()
    """
    repo.commit({".gitignore": "build/", "build/generated.txt": "built", "devices.py": COUNT})
    repo.git("tag", "v1")
    repo.write({"test_it.py": test})

    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in repo.root.rglob("*")}

    before = snapshot()
    assert repo.report("--counts", "1,2", PYTHONDONTWRITEBYTECODE="").verdict is Verdict.PASSED
    assert snapshot() == before


def test_tests_that_cannot_meet_the_count_are_not_run_at_each(repo, tmp_path):
    repo.write({"test_it.py": f"def test_it():\n    open({str(tmp_path / 'runs')!r}, 'a').write('.')\n"})
    counts = range(1, 2 * os.cpu_count() + 4)[:64]
    report = repo.report("--counts", ",".join(map(str, counts)))
    assert outcomes(report) == {"test_it": dict.fromkeys(counts, Status.PASSED)}
    assert len((tmp_path / "runs").read_text()) < len(counts)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_or_scratch_copy_outlives_a_stopped_sweep(repo, tmp_path, stop):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    test = f"""
        import os, subprocess

        def test_it():
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            open({str(pids)!r}, "w").write(f"{{os.getpid()}} {{child.pid}}")
            child.wait()
    """
    repo.write({"test_it.py": test})
    env = {**os.environ, "TMPDIR": str(scratch)}
    # A shell's background jobs, and so perhaps this suite, start with SIGINT ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(repo.command("--counts", "1"), cwd=repo.root, env=env, preexec_fn=heed) as check:
        eventually(lambda: pids.exists() and pids.read_text())
        check.send_signal(stop)
    assert check.returncode == (-stop if stop == signal.SIGKILL else 130)
    eventually(lambda: not any(map(is_running, pids.read_text().split())))
    eventually(lambda: not any(Path(scratch).iterdir()))


@pytest.mark.parametrize("counts", ["1,2", "1,2,4"])
def test_a_file_that_exits_as_it_loads_leaves_the_others_to_run(repo, counts):
    passing = "def test_it(): pass\n"
    repo.write({"test_a.py": passing, "test_b.py": f"raise SystemExit(0)\n{passing}", "test_c.py": passing})
    report = repo.report("--counts", counts)
    assert [each.id for each in report.tests] == ["test_a.py::test_it", "test_c.py::test_it"]
    assert [(each.what, each.why) for each in report.unchecked] == [
        ("test_b.py", "it could not be loaded: SystemExit: 0 (test_b.py:1)")
    ]


def test_absl_flags_have_their_defaults_where_nothing_parses_them(repo):
    test = """
        from absl.testing import absltest

        class Test(absltest.TestCase):
            def test_it(self):
                assert self.create_tempfile(content="a").read_text() == "a"
    """
    repo.write({"test_it.py": test})
    assert [*repo.report("--counts", "1,2").tests[0].outcomes.values()] == ["passed"] * 2
