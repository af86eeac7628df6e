"""The base is read only where the change can matter, and that changes no finding."""

import math

import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import ChangedFile
from bot.rules import apply, suspect
from bot.rules.scan import BaseScan, CommitScan

COUNTS = (1, 2, 4, 8)
CUT = "each = len(x) // world_size; return x[rank * each : (rank + 1) * each]"
CHECK = "def check(x, world_size): assert len(x) % world_size == 0\n"
LAX = "def check(x, world_size): pass\n"
SHARE = f"def share(x, rank, world_size): check(x, world_size); {CUT}\n"
METHOD = f"    def share(self, x, rank, world_size): self.check(x, world_size); {CUT}\n"
PARENTS = "".join(
    f"class {name}:\n    {text.replace('(x,', '(self, x,', 1)}" for name, text in [("A", LAX), ("B", CHECK)]
)
FIRM = CHECK.replace("check", "firm")
BUILT = LAX + FIRM + "class C:\n    def __init__(self): self.check = {}\n" + METHOD
CALLER = "def load(x, rank, world_size):\n    {}\n    return share(x, rank, world_size)\n"
BUILD = "import jax\ndef build(batch=jax.device_count()): pass\n"
FIXTURE = "import pytest\n@pytest.fixture\ndef size(): return {}\n"

# Each fixes a bug of `a.py` and leaves the faulty function's text alone.
FIXES = {
    "a helper": ({"a.py": LAX + SHARE}, {"a.py": CHECK + SHARE}),
    "a new helper": ({"a.py": SHARE}, {"a.py": CHECK + SHARE}),
    "another file": ({"a.py": "from b import check\n" + SHARE, "b.py": LAX}, {"b.py": CHECK}),
    "a star import": ({"a.py": "from b import *\n" + SHARE, "b.py": ""}, {"b.py": CHECK}),
    "a new star import": ({"a.py": SHARE, "b.py": CHECK}, {"a.py": "from b import *\n" + SHARE}),
    "a package that hides a module": (
        {"a.py": "from b import check\n" + SHARE, "b.py": LAX},
        {"b/__init__.py": CHECK},
    ),
    "a base class": (
        {"a.py": f"{PARENTS}class C(A):\n{METHOD}"},
        {"a.py": f"{PARENTS}class C(B):\n{METHOD}"},
    ),
    "the import of a base class": (
        {"a.py": f"from b import A as P\nclass C(P):\n{METHOD}", "b.py": PARENTS},
        {"a.py": f"from b import B as P\nclass C(P):\n{METHOD}"},
    ),
    "an initializer": ({"a.py": BUILT.format("check")}, {"a.py": BUILT.format("firm")}),
    "a caller": (
        {"a.py": SHARE + CALLER.format("pass")},
        {"a.py": SHARE + CALLER.format("assert len(x) % world_size == 0")},
    ),
    "a constant": (
        {"a.py": BUILD + "SIZE = 1\ndef run(): build(batch=SIZE)\n"},
        {"a.py": BUILD + "SIZE = 8\ndef run(): build(batch=SIZE)\n"},
    ),
    "a deleted conftest": (
        {"a.py": BUILD + "def test_it(size): build(batch=size)\n", "conftest.py": FIXTURE.format(1)},
        {"conftest.py": None},
    ),
}  # fmt: skip


class Held(Codebase):
    def __init__(self, root, files):
        super().__init__(root)
        self.files = {path: text.encode() for path, text in files.items() if text is not None}
        self.paths = frozenset(self.files)

    def read(self, path):
        return self.files[path] if path in self.files else super().read(path)


def base_of(root, before, edits):
    change = [ChangedFile(path, path if path in before else None) for path in edits]
    base = BaseCodebase(Held(root, before | edits), "", change)
    base._restored_sources = {path: text.encode() for path, text in before.items()}
    return base


@pytest.mark.parametrize("fix", FIXES)
def test_an_old_bug_is_seen_whatever_fixed_it(tmp_path, fix):
    base = base_of(tmp_path, *FIXES[fix])
    now = CommitScan(base.head, COUNTS, math.inf)
    assert now.places("a.py") == set()
    whole = CommitScan(Held(tmp_path, FIXES[fix][0]), COUNTS, math.inf)
    assert BaseScan(base, now, math.inf).places("a.py") == whole.places("a.py") != set()


def test_a_function_that_the_change_cannot_reach_is_not_read_again(tmp_path):
    other = "def other(rank): return {}\n"
    base = base_of(
        tmp_path, {"a.py": CHECK + SHARE + other.format(1)}, {"a.py": other.format(2) + CHECK + SHARE}
    )
    now = CommitScan(base.head, COUNTS, math.inf)
    before = BaseScan(base, now, math.inf)
    assert now.evidence("a.py") == before.evidence("a.py") == []
    assert [function.name for function, result in before.results("a.py") if result] == ["other"]


@pytest.mark.parametrize(("copy", "found"), [(SHARE, ["b.py:2"]), (SHARE.replace("each", "width"), [])])
def test_a_long_file_is_read_again_only_if_it_has_a_buggy_copy(tmp_path, monkeypatch, copy, found):
    monkeypatch.setattr(apply, "_COSTLY_TERMS", 0)
    padding = "# A long file.\n" * 50
    before = {"a.py": padding + LAX + SHARE, "b.py": "\n" + copy}
    base = base_of(tmp_path, before, {"a.py": padding + CHECK + SHARE})
    evidence, _ = suspect(base.head, base, {"a.py": {51}}, COUNTS)
    assert [str(one.location) for one in evidence] == found
    read = [result for _, result in CommitScan(base, COUNTS, math.inf).results("a.py") if result]
    assert bool(read) == bool(found)
