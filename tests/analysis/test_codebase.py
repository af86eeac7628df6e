import pytest

from bot.analysis.codebase import MAX_SOURCE_BYTES, BaseCodebase, Codebase, Unreadable
from bot.analysis.diff import changed_files


def test_the_files_are_those_that_exist_and_git_does_not_ignore(repo):
    repo.commit({"kept.py": "", "removed.py": "", ".gitignore": "build/"})
    repo.write({"removed.py": None, "new.py": "", "build/out.py": ""})
    (repo.root / "dangling.py").symlink_to("x" * 1000)
    assert Codebase(repo.root).paths == {"kept.py", "new.py", ".gitignore"}


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("outside.py", "outside the repository"),
        ("../repo-next-door.py", "outside the repository"),
        ("loop.py", "symbolic links"),
        ("large.py", "larger than"),
        ("absent.py", "No such file"),
        ("nul\0.py", "such a name"),
        ("broken.py", "SyntaxError at line 2"),
        ("deep.py", "does not parse: .+"),
    ],
)
def test_an_unreadable_file_says_why(repo, path, why):
    repo.write({"../repo-next-door.py": "", "broken.py": "a = 1\ndef (", "deep.py": "-" * 100_000 + "1"})
    repo.write({"large.py": b"#" * (MAX_SOURCE_BYTES + 1)})
    (repo.root / "outside.py").symlink_to("../repo-next-door.py")
    (repo.root / "loop.py").symlink_to("loop.py")
    with pytest.raises(Unreadable, match=why):
        Codebase(repo.root).tree(path)
    assert Codebase(repo.root).has_syntax_error(path) == (path == "broken.py")


def test_a_line_comes_without_its_bom_or_ending_and_is_empty_out_of_range(tree):
    codebase = tree({"a.py": b"\xef\xbb\xbfone\r\ntwo\r\n"})
    assert [codebase.line("a.py", number) for number in range(4)] == ["", "one", "two", ""]


def test_the_base_undoes_the_change(repo):
    commit = repo.commit({"same.py": "same", "edited.py": "before", "old.py": "moved = 1\n"})
    repo.commit({"edited.py": "after", "old.py": None, "new.py": "moved = 1\n", "added.py": "added"})
    base = BaseCodebase(Codebase(repo.root), commit, changed_files(repo.root, commit))
    contents = {path: base.read(path) for path in base.paths}
    assert contents == {"same.py": b"same", "edited.py": b"before", "old.py": b"moved = 1\n"}
    assert [base.old_path(path) for path in ("new.py", "added.py", "same.py")] == ["old.py", None, "same.py"]
