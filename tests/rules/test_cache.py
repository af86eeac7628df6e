"""What earlier checks left in the cache spares work, and changes neither the selection nor a finding."""

import zlib

import pytest

from bot.cli.rules_ahead import read_ahead
from bot.diagnose.static import apply_rules
from bot.policy import Policy
from bot.rules import suspect
from bot.rules.scan import CommitScan
from bot.run.results import Grid
from bot.selection import importers
from bot.selection.change import read_change
from tests.rules.test_base_scan import CHECK, COUNTS, FIXES, LAX, SHARE

PROJECT = {
    "a.py": "from b import check\n" + SHARE + "def other(rank): return 1\n",
    "b.py": CHECK,
    "c.py": "def third(rank): return 1\n",
    "tests/test_a.py": "import a\ndef test_a(): pass\n",
    "tests/test_c.py": "import c\ndef test_c(): pass\n",
    "tests/test_d.py": "def check_d(): pass\n",
}
PULL = {path: PROJECT[path] + "X = 1\n" for path in ("a.py", "tests/test_d.py")}
TRIM = "import jax\nx = f()\nn = len(x) // jax.device_count()\ny = x[: n * jax.device_count()]\n"
# Each alters the result of the pull request.
PUSHES = {
    "a callee in another file": {"b.py": LAX},
    "a new file": {"b/__init__.py": LAX},
    "a deleted file": {"b.py": None},
    "a renamed file": {"a.py": None, "e.py": PULL["a.py"]},
    "a new import": {"c.py": "import a\n" + PROJECT["c.py"]},
    "a fault at the top level": {"a.py": PULL["a.py"] + TRIM},
    "an edit that is undone": {"a.py": PROJECT["a.py"] + "# Only a comment.\n"},
    "pytest's settings": {"pytest.ini": "[pytest]\npython_functions = check_*\n"},
}  # fmt: skip


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSWEEP_CACHE", str(tmp_path / "cache"))
    # In so small a project, one edit would have all imports scanned anew.
    monkeypatch.setattr(importers, "_MAX_SHARE_UNSEEN", 0.5)
    return tmp_path / "cache"


@pytest.fixture
def traced(monkeypatch):
    names, apply = [], CommitScan._apply

    def noted(scan, path, function):
        names.append(function.name if function else path)
        return apply(scan, path, function)

    monkeypatch.setattr(CommitScan, "_apply", noted)
    return names


@pytest.fixture
def pull(repo):
    repo.commit(PROJECT)
    repo.write(PULL)
    return repo


def read(repo, *arguments, **config):
    policy = Policy(**config)
    change = read_change(repo.root, repo.root, arguments, "HEAD", policy)
    return change.selection, apply_rules(change, Grid(), [], policy)


@pytest.mark.parametrize("push", PUSHES)
def test_a_push_is_read_as_it_would_be_with_no_cache(pull, push):
    before = read(pull)
    pull.write(PUSHES[push])
    pull.git("add", "-A")
    assert read(pull) == read(pull) == read(pull, shortcuts=False) != before


@pytest.mark.parametrize("fix", FIXES)
def test_a_bug_comes_back_when_what_fixed_it_is_undone(repo, fix):
    faulty, edits = FIXES[fix]
    repo.commit(faulty)
    repo.write(edits)
    assert read(repo, "a.py")[1].reported == []
    repo.write({path: faulty.get(path) for path in edits})
    assert [one.introduced for one in read(repo, "a.py")[1].reported] == [False]


def test_other_counts_are_read_anew(repo):
    mesh = "jax.NamedSharding(jax.make_mesh((jax.device_count(),), ('d',)), jax.P('d'))"
    repo.write({"test_a.py": f"import jax\ndef test_a(): jax.device_put(jax.numpy.zeros((4, 3)), {mesh})\n"})
    assert [len(read(repo, counts=counts)[1].reported) for counts in [(1, 4), (1, 8)]] == [0, 1]


def test_only_what_a_push_touched_is_traced_again(pull, traced):
    read(pull)
    traced.clear()
    read(pull)
    assert traced == []
    pull.write({"a.py": "# Lines move.\n" + PULL["a.py"].replace("return 1", "return 2")})
    read(pull)
    assert traced == ["a.py", "other"]


def test_what_was_read_ahead_is_not_traced_by_the_review(pull, traced):
    read_ahead(pull.root, "HEAD", Policy())
    traced.clear()
    warm = read(pull)
    assert traced == []
    assert warm == read(pull, shortcuts=False)


def test_the_command_reads_ahead_and_reports_once(pull):
    read(pull)
    pull.write({"b.py": LAX})
    report = pull.report("--static-only", "--base", "HEAD")
    assert [finding.kind for finding in report.findings] == ["dropped-tokens"]


def test_what_a_deadline_cut_off_is_read_next_time(pull):
    pull.write({"b.py": LAX})
    change = read_change(pull.root, pull.root, [], "HEAD", Policy())
    assert suspect(change.head, change.base, {"a.py": None}, COUNTS, seconds=0)[1]
    assert [str(one.location) for one in read(pull)[1].reported] == ["a.py:2"]


def test_a_file_that_is_edited_during_a_check_is_not_kept_as_clear(pull):
    change = read_change(pull.root, pull.root, [], "HEAD", Policy())
    change.head.tree("b.py")
    pull.write({"b.py": LAX})
    assert apply_rules(change, Grid(), [], Policy()).reported == []
    assert read(pull)[1].reported


def test_a_damaged_cache_is_an_empty_one(pull, cache):
    before = read(pull)
    for number, file in enumerate(cache.glob("code/*")):
        file.write_bytes(zlib.compress(b'{"a": 1}') if number % 2 else b"torn")
    assert read(pull) == before


def test_without_shortcuts_nothing_is_kept(pull, cache):
    read(pull, shortcuts=False)
    assert not cache.exists()
