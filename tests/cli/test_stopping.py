import io
import json
import os
import signal
import subprocess
import time

import pytest

from bot.cli.progress import Progress


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_gives_the_report_so_far(repo, tmp_path, number):
    test = f"""
        import pathlib, time

        def test_quick():
            assert True

        def test_long():
            pathlib.Path({str(tmp_path / "began")!r}).touch()
            time.sleep(100)
    """
    repo.write({"test_it.py": test})
    with subprocess.Popen(
        repo.command("--format", "json"),
        cwd=repo.root,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as check:
        wait_for((tmp_path / "began").exists)
        check.send_signal(number)
        report = json.loads(check.communicate()[0])
    assert (check.returncode, report["verdict"]) == (130, "partly-checked")
    assert report["tests"][0]["outcomes"]["8"] == "passed"
    assert {item["what"]: item["why"] for item in report["unchecked"] if item["gap"]} == dict.fromkeys(
        ["test_it.py::test_long", "the rest"], "the review was stopped"
    )


def test_a_log_gets_whole_lines_of_progress():
    log = io.StringIO()
    with Progress(log, str, every=0.01) as progress:
        progress.show("sweeping:\n::error::")
        wait_for(lambda: "sweeping" in log.getvalue())
    assert all(line.startswith("ranksweep: after ") for line in log.getvalue().splitlines())
