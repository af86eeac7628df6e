import pytest

from bot.analysis.git import commit, find_base, find_root
from bot.model import UsageError


def test_the_root_is_found_from_a_subfolder(repo):
    repo.write({"a b/c.py": ""})
    assert find_root(repo.root / "a b") == repo.root.resolve()


def test_a_folder_outside_git_is_a_usage_error(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(UsageError, match="runs in a git checkout"):
        find_root(tmp_path)


@pytest.mark.parametrize("ref", [None, "main"])
def test_the_base_is_where_the_branch_left_main(repo, ref):
    fork = repo.commit({"a.py": ""})
    repo.commit({"later.py": ""})
    repo.git("switch", "-qc", "topic", fork)
    repo.commit({"b.py": ""})
    assert find_base(repo.root, ref) == fork


def test_without_a_default_branch_there_is_no_base(repo):
    repo.git("branch", "-m", "other")
    assert find_base(repo.root, None) is None


@pytest.mark.parametrize("ref", ["nowhere", "--all"])
def test_an_unknown_base_is_a_usage_error(repo, ref):
    assert commit(repo.root, ref) is None
    with pytest.raises(UsageError, match="no such commit"):
        find_base(repo.root, ref)
