import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.analysis.patch import line_changes, unified
from bot.fixes.worktree import apply_fixes
from bot.model import Finding, Fix, Kind

PLAIN = "import os\n\ndef share(x, n):\n    é = 'ü'; y = ones(6)\n    each = len(x) // n\n    return each\n"
SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "form feed": lambda text: text.replace("\n\n", "\n\f\n").encode(),
    "latin-1": lambda text: text.replace("import os", "# coding: latin-1").encode("latin-1"),
}


def finding(path, old, new, verified=True):
    fix = Fix(diff=unified(path, old, new), verified=verified)
    return Finding(kind="hang", evidence="reproduced", level="error", path=path, line=1, message="", fix=fix)


def refusals(repo, *findings):
    return [outcome.refusal for outcome in apply_fixes(repo.root, findings)]


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_stays_as_it_was_saved(repo, propose, saved):
    scaled = PLAIN.replace("6", "24")
    guard = '    if len(x) % n:\n        raise ValueError(f"the length {len(x)} is not a multiple of {n}")\n'
    guarded = PLAIN.replace("    each =", f"{guard}    each =")
    assert propose(saved(PLAIN), framework=None) == [{"test_it.py": saved(scaled)}]
    assert propose(saved(PLAIN), kind=Kind.DROPPED_TOKENS, line=5)[0] == {"test_it.py": saved(guarded)}

    repo.write({"test_it.py": saved(PLAIN)})
    file, found = repo.root / "test_it.py", finding("test_it.py", saved(PLAIN), saved(guarded))
    diff = found.fix.diff.encode(errors="surrogateescape")
    subprocess.run(["git", "apply"], input=diff, cwd=repo.root, check=True)
    assert file.read_bytes() == saved(guarded)
    file.write_bytes(saved(PLAIN))
    assert (refusals(repo, found), file.read_bytes()) == ([""], saved(guarded))


@pytest.mark.parametrize("path", ["my tests/a b.py", 'q"uo\\te.py', "größe.py", "line\nbreak.py"])
def test_any_file_name_survives_the_diff(repo, path):
    repo.write({path: b"a\n"})
    found = finding(path, b"a\n", b"b\n")
    subprocess.run(["git", "apply", "--check"], input=found.fix.diff.encode(), cwd=repo.root, check=True)
    assert (refusals(repo, found), (repo.root / path).read_bytes()) == ([""], b"b\n")


LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"@@ -1 +1 @@\n"]), max_size=9)


@given(LINES, LINES, LINES, LINES)
def test_a_diff_of_part_of_a_file_has_the_file_s_line_numbers(head, old, new, tail):
    lines = [*head, *old, *tail]
    wanted = [*head, *new, *tail]
    for hunk in reversed(
        [*line_changes(unified("f.py", b"".join(lines), b"".join(wanted)), with_context=True)]
    ):
        at = slice(hunk.start - 1, hunk.start - 1 + len(hunk.old))
        assert tuple(lines[at]) == hunk.old
        lines[at] = hunk.new
    assert lines == wanted


def test_neighbours_both_apply_and_share_an_import_but_rivals_do_not(repo):
    old = b"a\nb\nc\nd\n"
    repo.write({"f.py": old})
    (repo.root / "f.py").chmod(0o751)
    news = [b"import\na\nB\nc\nd\n", b"import\na\nb\nC\nd\n", b"a\nX\nc\nD\n"]
    told = refusals(repo, *(finding("f.py", old, new) for new in news))
    assert told == ["", "", "another fix changes the same lines; check again"]
    assert (repo.root / "f.py").read_bytes() == b"import\na\nB\nC\nd\n"
    assert (repo.root / "f.py").stat().st_mode & 0o777 == 0o751
    assert sorted(os.listdir(repo.root)) == [".git", "f.py"]


def test_a_fix_is_left_out_whole_if_one_of_its_files_has_changed(repo):
    repo.write({"f.py": b"a\n", "g.py": b"typed meanwhile\n"})
    fix = Fix(diff=unified("f.py", b"a\n", b"b\n") + unified("g.py", b"a\n", b"b\n"), verified=True)
    found = finding("f.py", b"", b"").model_copy(update={"fix": fix})
    assert refusals(repo, found) == ["g.py has changed since it was checked"]
    assert (repo.root / "f.py").read_bytes() == b"a\n"


def test_nothing_unverified_and_nothing_behind_a_link_is_changed(repo, tmp_path):
    (tmp_path / "outside.py").write_bytes(b"a\n")
    repo.write({"f.py": b"a\n"})
    (repo.root / "link.py").symlink_to(tmp_path / "outside.py")
    (repo.root / "folder").symlink_to(tmp_path)
    linked = [finding(path, b"a\n", b"b\n") for path in ("link.py", "folder/outside.py", "../outside.py")]
    assert all(refusals(repo, finding("f.py", b"a\n", b"b\n", verified=False), *linked))
    assert (tmp_path / "outside.py").read_bytes() == (repo.root / "f.py").read_bytes() == b"a\n"
