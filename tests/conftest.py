import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from bot.analysis.codebase import Codebase
from bot.model import Report
from tests import forked

# The projects in `tests/cases`, and the counts that each is reviewed at.
CASES = {"cuda": "1,2", "fixes": "1,4", "fixes_of_ranks": "2,4", "launchers": "2,3", "loud": "1,2,4"}
CASES |= {"rank_values": "1,3", "ranks": "2,4", "replay": "1,2,4,8", "shortcuts": "1,2,4", "values": "1,4"}
# The interpreter that runs their tests. `make compat` names others.
PYTHON = os.environ.get("PROJECT_PYTHON", sys.executable)
# In the oldest JAX, one calls a collective that it lacks, and the other's second sum is no fault.
NOT_PORTABLE = ("test_gpu_collective", "summed_twice") if "jax-oldest" in PYTHON else ()
# The functions whose coverage rests on those tests.
RUN_BY_THEM = ("exchange", "spread", "summed_twice") if NOT_PORTABLE else ()
# No test may meet the outcomes of another, or leave any in the home folder.
os.environ["RANKSWEEP_CACHE"] = "off"
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


class Repo:
    """A real git repository whose branch `main` starts with one empty commit."""

    def __init__(self, root):
        self.root = root
        self.searches, self.env = False, {}
        root.mkdir()
        self.git("init", "-qb", "main")
        self.commit()

    def git(self, *args):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *who, *args], cwd=self.root, env=env, text=True).strip()

    def write(self, files):
        """Text is dedented, bytes are written as they are, and None deletes the file."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.write_text(textwrap.dedent(content).lstrip("\n"))

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "step")
        return self.git("rev-parse", "HEAD")

    def arguments(self, *args):
        """The search for fixes reruns tests, so it is on only where a test asks for it."""
        search = [] if self.searches else ["--no-fix-search"]
        return ["check", "--python", PYTHON, *search, *args]

    def command(self, *args):
        return [sys.executable, "-I", "-m", "bot", *self.arguments(*args)]

    def check(self, *args, cwd="", **env):
        """The real command. Our own pytest plugins would only slow the project's start."""
        env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **self.env, **env}
        done = forked.run(self.arguments(*map(str, args)), self.root / cwd, env)
        assert "Traceback (most recent" not in done.stderr, done.stderr
        return done

    def report(self, *args, **options):
        done = self.check(*args, "--format", "json", **options)
        assert done.stdout, done.stderr
        report = Report.model_validate_json(done.stdout)
        assert done.returncode == {"failed": 1, "could-not-check": 3}.get(report.verdict, 0)
        return report


def pytest_collection_modifyitems(items):
    """The slow folders first, so that no worker is left with a long file when the others are done."""
    slow = ("tests/review/", "tests/service/", "tests/run/", "tests/probe/", "tests/cli/")
    for item in items if NOT_PORTABLE else ():
        if item.get_closest_marker("new_jax") or any(name in item.nodeid for name in NOT_PORTABLE):
            item.add_marker(pytest.mark.skip(reason="the oldest JAX differs here"))
    items.sort(key=lambda item: not item.nodeid.startswith(slow))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def pinned(request):
    """Compares a whole report with its file in `tests/reports`, which `--snapshot-update` rewrites."""

    def compare(name, report):
        # The figures of training differ between processors in their last digits.
        data = report.model_copy(update={"head": None, "base": None, "training": ()}).model_dump(mode="json")
        text = re.sub("0x[0-9a-f]{8,}", "0x0", json.dumps(data, indent=1)) + "\n"
        file = Path(__file__).with_name("reports") / f"{name}.json"
        if sys.executable != PYTHON:
            # Other versions word their errors differently.
            expected = Report.model_validate_json(file.read_text())
            assert without_wording(_portable(report)) == without_wording(_portable(expected))
            return report
        if request.config.option.update_snapshots:
            file.write_text(text)
        assert text == file.read_text()
        return report

    return compare


def _portable(report):
    def is_kept(text):
        return not any(name in text for name in NOT_PORTABLE)

    parts = {"findings": report.findings, "tests": report.tests, "unchecked": report.unchecked}
    kept = {name: tuple(each for each in part if is_kept(repr(each))) for name, part in parts.items()}
    kept["unchecked"] = tuple(each for each in kept["unchecked"] if each.what.split()[0] not in RUN_BY_THEM)
    kept["coverage"] = tuple(each for each in report.coverage if each.name not in RUN_BY_THEM)
    return report.model_copy(update=kept)


def without_wording(report):
    """A report less its commits, and the words that may differ from one run or version to the next."""
    words = {"findings": {"__all__": {"message", "traceback"}}, "unchecked": {"__all__": {"why"}}}
    words["suppressed"] = words["findings"]
    return report.model_dump(exclude={"head": True, "base": True, "training": True, **words})


def case_repo(folder, name):
    """A project of `tests/cases`, as one new commit."""
    repo = Repo(folder / "repo")
    repo.searches = name.startswith("fixes")
    shutil.copytree(Path(__file__).with_name("cases") / name, repo.root, dirs_exist_ok=True)
    if sys.executable != PYTHON and name in ("loud", "values", "fixes"):
        repo.env = {"PYTEST_PLUGINS": "newer_jax_api", "PYTHONPATH": str(Path(__file__).with_name("cases"))}
    repo.git("switch", "-qc", "change")
    repo.commit()
    return repo


@pytest.fixture(scope="session")
def reviewed(tmp_path_factory, pinned):
    """The report on a project of `tests/cases`, which must be the pinned one."""

    def review(name, **env):
        return pinned(
            name, case_repo(tmp_path_factory.mktemp(name), name).report("--counts", CASES[name], **env)
        )

    return review


@pytest.fixture
def tree(repo):
    """A working tree with these files; a list of names gives empty ones."""

    def write(files):
        repo.write(files if isinstance(files, dict) else dict.fromkeys(files, ""))
        return Codebase(repo.root)

    return write
