"""The workflow's main step, on a scheduled sweep and on a checkout that lacks what its commit points to."""

import os
import subprocess
import sys

import pytest

from bot.actions.absent_files import absent_files
from bot.actions.job import PREFIX
from bot.diagnose.missing_files import GapWhen
from bot.model import Report
from bot.policy import Policy
from tests.service.projects import FAILS_ON_TWO

CONFIG = '{"counts": [1, 2], "fix_budget": 0, "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}'


def add_submodule(repo, path):
    (repo.root / path).mkdir()
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'a' * 40},{path}")


@pytest.mark.slow
def test_scheduled_sweep_finds_an_old_error_and_names_a_missing_submodule(repo, tmp_path):
    add_submodule(repo, "vendor")
    repo.commit(FAILS_ON_TWO)
    head = repo.commit()
    # The branch has moved on since the dispatch.
    repo.commit()
    repo.git("checkout", "-q", head)
    inputs = {"LANE": "cpu", "HEAD": head, "BASE": head, "TIMEOUT": "30", "CONFIG": CONFIG, "ALSO": '["."]'}
    env = {**os.environ, "VIRTUAL_ENV": sys.prefix, **{PREFIX + name: text for name, text in inputs.items()}}

    command = [sys.executable, "-I", "-m", "bot.actions.job", tmp_path / "report.json"]
    subprocess.run(command, cwd=repo.root, env=env, capture_output=True)

    report = Report.model_validate_json((tmp_path / "report.json").read_bytes())
    assert [(each.level, each.path) for each in report.findings] == [("error", "tests/test_split.py")], report
    assert [(each.what, each.gap) for each in report.unchecked] == [("vendor", True)]


def test_what_is_absent_and_when_it_matters(repo):
    for path in ("old", "filled", "unwanted"):
        add_submodule(repo, path)
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    base = repo.commit({".gitattributes": "*.bin filter=lfs", "a.bin": pointer, "b.bin": "content"})
    add_submodule(repo, "new")
    repo.commit()
    repo.write({"filled/a.py": ""})

    def absent(**config):
        return {each.path: each.gap_when for each in absent_files(repo.root, base, Policy(**config))}

    assert absent(submodules=["*", "!unwanted"]) == {
        "new": GapWhen.ALWAYS,
        "old": GapWhen.TESTS_ARE_DUE,
        "a.bin": GapWhen.TESTS_ARE_BROKEN,
    }
    assert absent(submodules=[], lfs=["*.bin"]) == {"a.bin": GapWhen.TESTS_ARE_DUE}
    assert absent(submodules=[], lfs=[]) == {}


def test_a_new_submodule_is_seen_with_no_history_and_whatever_gitmodules_says(repo):
    base = repo.commit()
    add_submodule(repo, "new")
    head = repo.commit({".gitmodules": '[submodule "new"]\npath = new\nurl = ../new\nignore = all'})
    # The workflow fetches these two commits alone.
    (repo.root / ".git/shallow").write_text(f"{base}\n{head}\n")

    assert [each.gap_when for each in absent_files(repo.root, base, Policy())] == [GapWhen.ALWAYS]
