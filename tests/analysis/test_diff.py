import os

import pytest

from bot.analysis.diff import ChangedFile, changed_files
from bot.analysis.patch import HunkRange

LINES = "".join(f"line_{number} = {number}\n" for number in range(1, 11))


def test_committed_uncommitted_and_untracked_work_all_count(repo):
    base = repo.commit({"gone.py": "gone = 1\n", "old.py": LINES, "notes.md": "a", ".gitignore": "*.log"})
    repo.commit({"gone.py": None, "old.py": None, "new.py": LINES})
    repo.write({"notes.md": "b", "fresh.py": "", "run.log": ""})
    assert set(changed_files(repo.root, base)) == {
        ChangedFile("gone.py", "gone.py", deleted=True),
        ChangedFile("new.py", "old.py"),
        ChangedFile("notes.md", "notes.md"),
        ChangedFile("fresh.py", None),
    }


@pytest.mark.parametrize("name", ["a.py", "-a b.py", "new\nline.py", "[a]*.py", os.fsdecode(b"\xff.py")])
def test_hunks_give_the_lines_of_both_sides(repo, name):
    base = repo.commit({name: LINES})
    repo.write({name: LINES.replace("line_2 = 2\n", "").replace("= 8\n", "= 0\nmore = 1\n")})
    hunks = (HunkRange(range(2, 3), range(2, 2)), HunkRange(range(8, 9), range(7, 9)))
    assert changed_files(repo.root, base) == (ChangedFile(name, name, hunks=hunks),)


def test_a_touched_file_is_no_change_and_the_index_stays_as_it_was(repo):
    base = repo.commit({"a.py": LINES})
    os.utime(repo.root / "a.py", (1, 1))
    index = (repo.root / ".git/index").read_bytes()
    assert changed_files(repo.root, base) == ()
    assert (repo.root / ".git/index").read_bytes() == index


def test_a_linked_worktree_has_its_own_change(repo, tmp_path):
    base = repo.commit({"a.py": LINES, "b.txt": "b"})
    repo.git("worktree", "add", "-q", str(tmp_path / "linked"))
    (tmp_path / "linked/b.txt").write_text("c")
    assert changed_files(tmp_path / "linked", base) == (ChangedFile("b.txt", "b.txt"),)


def test_the_environment_adds_no_context_to_a_hunk(repo, monkeypatch):
    base = repo.commit({"a.py": "a\nb\nc\n"})
    repo.write({"a.py": "a\nB\nc\n"})
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u5")
    assert [hunk.new for hunk in changed_files(repo.root, base)[0].hunks] == [range(2, 3)]
