import json
import os
import pty
import shlex
import subprocess
import sys
import venv

import pytest

from bot.model import Status, Verdict
from tests.projects import COUNT, LOSSY, failing_above, outcomes

PASSING = "def test_it():\n    assert True\n"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"test_it.py": "def test_it(:\n"}, "SyntaxError"),
        ({"test_it.py": "import lib\n" + PASSING, "lib.py": "x = 1\nx = = 1\n"}, "(lib.py:2)"),
        ({"test_it.py": "import no_such_package\n" + PASSING}, "No module named 'no_such_package'"),
        (
            {"test_it.py": PASSING, "conftest.py": "import no_such_package"},
            "No module named 'no_such_package'",
        ),
        ({"test_it.py": PASSING, "pytest.ini": "[pytest]\naddopts = --no-such-flag"}, "--no-such-flag"),
        (
            {
                "test_it.py": PASSING,
                "conftest.py": "def pytest_configure():\n    raise OSError('why\\nmore')",
            },
            "not checked: OSError: why",
        ),
        ({"test_it.py": PASSING, "pytest.ini": "no section"}, "pytest.ini"),
        ({"test_it.py": "import pytest\npytest.importorskip('no_such_package')\n" + PASSING}, "skipped"),
    ],
)
def test_a_project_that_cannot_run_is_could_not_check_with_the_cause(repo, files, cause):
    repo.write(files)
    done = repo.check("--counts", "1,2")
    assert done.returncode == 3
    assert cause in done.stdout
    assert done.stdout.splitlines()[-1] == "Could not check"


def test_an_interpreter_without_pytest_is_could_not_check(repo, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    repo.write({"test_it.py": PASSING})
    report = repo.report("--python", str(tmp_path / "bare"))
    assert report.verdict is Verdict.COULD_NOT_CHECK
    assert "pytest is not installed" in report.unchecked[0].why


def test_one_file_that_does_not_load_makes_the_review_partial(repo):
    repo.write({"test_a.py": "import no_such_package\n" + PASSING, "test_b.py": PASSING})
    report = repo.report("--counts", "1,2")
    assert (report.verdict, [item.what for item in report.unchecked]) == (
        Verdict.PARTLY_CHECKED,
        ["test_a.py"],
    )


def test_a_change_with_nothing_to_run_passes(repo):
    repo.write({"README.md": "words"})
    assert repo.check().stdout == "No findings and no test to run\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--counts", "1,many"], "expected numbers from 1 to 64"),
        (["--counts", "0"], "expected numbers from 1 to 64"),
        (["--base", "nowhere"], "--base nowhere: no such commit"),
        (["--python", "/no/python"], "no such interpreter"),
        (["--python", "true"], "not a Python 3 interpreter"),
        (["--config", "missing.yml"], "missing.yml: No such file"),
        (["missing.py"], "missing.py: no such file"),
    ],
)
def test_wrong_usage_is_status_2_with_a_message(repo, args, message):
    done = repo.check(*args)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("config", "args", "said"),
    [
        ("paths: [./tests, tsets/]", [], "this pattern of the config's `paths` matches no file"),
        ("counts: 4", [], "tests ran only on 4 devices, so nothing was compared"),
        ("", ["--base", "HEAD"], "the base is the checked commit itself"),
    ],
)
def test_a_setting_that_checks_nothing_is_no_silent_pass(repo, config, args, said):
    repo.git("switch", "-qc", "change")
    repo.commit({".github/ranksweep.yaml": config, "tests/test_it.py": PASSING})
    report = repo.report(*args)
    assert (report.verdict, len(report.tests)) == (Verdict.PARTLY_CHECKED, not args)
    assert [said in item.why for item in report.unchecked] == [True]


def test_a_bad_config_names_the_key_and_line(repo):
    repo.write({".github/ranksweep.yml": "budget: 60\ncuonts: [1, 2]\n"})
    done = repo.check()
    assert done.returncode == 2
    assert ".github/ranksweep.yml:2: unknown key `cuonts`; did you mean `counts`?" in done.stderr


def test_the_config_reaches_the_tests(repo):
    config = """
        counts: [2, 6]
        probe_counts: []
        env: {FLAG: TRUE, PYTHONPATH: vendor}
        pytest_args: -k "not other"
        exclude: test_excluded.py
        fail_on: [warning]
    """
    test = """
        import os, vendored

        def test_it():
            assert os.environ["FLAG"] == "TRUE"

        def test_other(): ...
    """
    files = {"test_it.py": test, "test_excluded.py": PASSING, "vendor/vendored.py": "", "shares.py": LOSSY}
    repo.write({".github/ranksweep.yml": config, **files})
    report = repo.report()
    assert outcomes(report) == {
        "test_it": {2: Status.PASSED, 6: Status.PASSED},
        "test_other": {2: Status.SKIPPED, 6: Status.SKIPPED},
    }
    assert report.verdict is Verdict.FAILED


def test_projects_of_one_repository_run_apart_and_may_have_a_package_called_bot(repo):
    for name in ("a", "b"):
        test = f"import bot\n\ndef test_{name}():\n    assert bot.NAME == {name!r}\n"
        config = "[tool.pytest.ini_options]\npython_files = '*_check.py'\naddopts = '-n 2'\n"
        repo.write({f"{name}/pyproject.toml": config, f"{name}/tests/it_check.py": test})
        repo.write({f"{name}/src/bot/__init__.py": f"NAME = {name!r}"})
    report = repo.report("--counts", "1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="")
    assert {test.id: test.outcomes[1] for test in report.tests} == {
        "a/tests/it_check.py::test_a": Status.PASSED,
        "b/tests/it_check.py::test_b": Status.PASSED,
    }


def test_a_virtual_environment_that_git_does_not_ignore_is_no_part_of_the_change(repo):
    repo.write(
        {"README.md": "", "env/pyvenv.cfg": "", "env/lib/test_theirs.py": PASSING, "env/lib/shares.py": LOSSY}
    )
    report = repo.report()
    assert (report.findings, report.tests, report.unchecked) == ((), (), ())


def test_the_command_of_a_finding_shows_it_from_any_folder(repo):
    test = """
        import pytest
        from devices import count

        @pytest.mark.parametrize("text", ["a b; $(c) 'd' | @e::f", "fine"])
        def test_it(text):
            assert count() == 1 or text == "fine"
    """
    repo.write({"devices.py": COUNT, "my tests/test_it.py": test})
    (found,) = repo.report("--counts", "1,2").findings
    again = repo.report(*shlex.split(found.command)[2:], cwd="my tests")
    assert [(each.message, each.tests) for each in again.findings] == [(found.message, found.tests)]
    assert len(again.tests) == 1


def test_a_test_id_that_does_not_exist_is_not_green(repo):
    repo.write({"test_it.py": PASSING})
    report = repo.report("test_it.py::test_typo", "--counts", "1")
    assert (report.verdict, report.unchecked[0].why) == (Verdict.COULD_NOT_CHECK, "there is no such test")


def test_a_file_name_that_is_not_utf8_gives_a_report(repo):
    repo.write({os.fsdecode(b"test_\xff.py"): failing_above(1), os.fsdecode(b"s\xff.py"): LOSSY})
    repo.write({"devices.py": COUNT})
    report = repo.report("--counts", "1,2")
    assert report.verdict is Verdict.COULD_NOT_CHECK
    assert (report.unchecked[0].what, report.unchecked[0].why) == ("test_?.py", "its name is not UTF-8")
    assert [finding.path for finding in report.findings] == ["s?.py"]


def test_the_json_report_has_the_documented_fields(repo):
    repo.write({"devices.py": COUNT, "test_it.py": failing_above(1)})
    report = json.loads(repo.check("--counts", "1,2", "--format", "json").stdout)
    assert report["schema"] == 1
    assert report["tests"] == [{"id": "test_it.py::test_it", "outcomes": {"1": "passed", "2": "failed"}}]
    wanted = {
        "kind": "fails-at-scale",
        "evidence": "reproduced",
        "level": "error",
        "path": "test_it.py",
        "line": 4,
    }
    wanted |= {"failing_counts": [2], "passing_counts": [1], "introduced": True, "fix": None}
    assert report["findings"][0].items() >= wanted.items()


def test_progress_shows_on_a_terminal_only(repo):
    repo.write({"test_it.py": PASSING})
    assert repo.check("--counts", "1").stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run(repo.command("--counts", "1"), cwd=repo.root, stderr=theirs, check=True)
    assert b"sweeping: 1 of 1 runs done" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_the_bot_imports_neither_framework():
    code = "import sys, bot.cli.serve, bot.cli; sys.exit(bool({'jax', 'torch', 'pytest'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_command_of_a_suspicion_names_the_file_that_shows_it(repo):
    training = """
        import torch, saving
        def train(model, size):
            saving.save(torch.nn.DataParallel(model) if size > 1 else model)
    """
    repo.write({"train.py": training, "saving.py": "def save(model):\n    return model.config"})
    (found,) = repo.report(".", "--static-only").findings
    assert (str(found.location), found.command) == ("saving.py:2", "ranksweep check train.py --static-only")
    assert repo.report(*found.command.split()[2:]).findings == (found,)
