import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.rules import changed_scope, suspect

COUNTS = (1, 2, 4, 8)
LOSSY = """\
def share(x, rank, world_size):
    each = len(x) // world_size
    return x[rank * each : (rank + 1) * each]
"""
GUARDED = LOSSY.replace("    each =", "    assert len(x) % world_size == 0\n    each =")
OTHER = "def other():\n    return 1\n"


def review(repo, before, after):
    commit = repo.commit(before)
    repo.write(after)
    repo.git("add", "-A")
    head, change = Codebase(repo.root), changed_files(repo.root, commit)
    found, unchecked = suspect(head, BaseCodebase(head, commit, change), changed_scope(change), COUNTS)
    assert unchecked == []
    return found


def summary(found):
    return [(str(one.location), one.introduced, [str(copy) for copy in one.copies]) for one in found]


def test_a_new_bug_is_introduced(repo):
    (found,) = review(repo, {}, {"a.py": "@cache\n" + LOSSY})
    assert summary([found]) == [("a.py:3", True, [])]
    assert found.span == range(1, 5)


def test_an_old_bug_in_an_edited_function_is_not_introduced(repo):
    edited = OTHER + LOSSY.replace("each", "width")
    assert summary(review(repo, {"a.py": LOSSY}, {"a.py": edited})) == [("a.py:4", False, [])]


def test_an_old_bug_in_a_renamed_file_is_not_introduced(repo):
    after = {"a.py": None, "b.py": LOSSY.replace("    return", "    log()\n    return")}
    assert summary(review(repo, {"a.py": LOSSY}, after)) == [("b.py:2", False, [])]


def test_an_old_bug_in_an_untouched_function_is_not_reported(repo):
    assert review(repo, {"a.py": LOSSY + OTHER}, {"a.py": LOSSY + OTHER.replace("1", "2")}) == []


def test_a_new_call_to_an_old_bug_is_not_reported(repo):
    caller = "from a import share\ndef run(x):\n    return share(x, get_rank(), get_world_size())\n"
    assert review(repo, {"a.py": LOSSY}, {"b.py": caller}) == []


def test_a_removed_guard_is_introduced(repo):
    assert summary(review(repo, {"a.py": GUARDED}, {"a.py": LOSSY})) == [("a.py:2", True, [])]


def test_a_guard_removed_from_a_helper_is_introduced(repo):
    code = "def check(x, n):\n    log()\n{}\n\n" + LOSSY.replace(
        "    each =", "    check(x, world_size)\n    each ="
    )
    found = review(repo, {"a.py": code.format("    assert len(x) % n == 0\n")}, {"a.py": code.format("")})
    assert summary(found) == [("a.py:7", True, [])]


def test_only_the_second_bug_of_a_function_is_introduced(repo):
    second = "    width = len(y) // world_size\n    log(y[: width * world_size])\n    each ="
    found = review(repo, {"a.py": LOSSY}, {"a.py": LOSSY.replace("    each =", second)})
    assert summary(found) == [("a.py:2", True, []), ("a.py:4", False, [])]


def test_copies_are_one_finding(repo):
    found = review(repo, {"old.py": OTHER + LOSSY}, {"a.py": LOSSY, "b.py": "# copied\n" + LOSSY})
    assert summary(found) == [("a.py:2", True, ["b.py:3", "old.py:4"])]


def test_copies_that_a_fix_left_behind_are_reported(repo):
    (found,) = review(repo, dict.fromkeys(["a.py", "b.py", "c.py"], LOSSY), {"a.py": GUARDED})
    assert summary([found]) == [("b.py:2", True, ["c.py:2"])]
    assert found.message.startswith("This change mended the twin of `share` in a.py, but not this copy.")


def test_a_fix_of_every_copy_leaves_nothing(repo):
    assert review(repo, {"a.py": LOSSY, "b.py": LOSSY}, {"a.py": GUARDED, "b.py": GUARDED}) == []


def test_deleting_a_copy_fixes_nothing(repo):
    assert review(repo, {"a.py": OTHER + LOSSY, "b.py": LOSSY}, {"a.py": OTHER}) == []


def test_with_no_base_the_scope_picks_functions(repo):
    repo.write({"a.py": OTHER + LOSSY})
    head = Codebase(repo.root)
    assert suspect(head, None, {"a.py": [2]}, COUNTS) == ([], [])
    assert summary(suspect(head, None, {"a.py": [5]}, COUNTS)[0]) == [("a.py:4", None, [])]


def test_removing_the_binding_from_a_helper_brings_in_the_bug(repo):
    script = (
        "import torch\ndef own(rank):\n    torch.cuda.set_device(rank)\n    return f'cuda:{rank}'\n"
        "def run(rank):\n    torch.distributed.init_process_group()\n    own(rank)\n    net.cuda()\n"
    )
    found = review(repo, {"a.py": script}, {"a.py": script.replace("torch.cuda.set_device", "print")})
    assert summary(found) == [("a.py:7", True, [])]


def test_what_the_time_limit_cuts_is_unchecked(repo):
    repo.write({"a.py": LOSSY})
    found, (gap,) = suspect(Codebase(repo.root), None, {"a.py": None}, COUNTS, seconds=0)
    assert (found, gap.what, gap.gap) == ([], "a.py", True)
    assert "ran out of time" in gap.why


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("def broken(:\n", "SyntaxError at line 1"),
        (b"x = 1\x00", "null bytes"),
        (
            "def deep(rank):\n    return " + "rank + " * 900 + "x\n",
            "`deep` is too large or too deeply nested",
        ),
        ("def long(rank):\n" + "    x = rank + 1\n" * 21_000, "`long` is too large"),
        ("if rank: pass\n" + "elif rank: pass\n" * 1200, "too deeply"),
    ],
    ids=["syntax", "bytes", "deep", "long", "branches"],
)
def test_a_file_that_cannot_be_read_is_unchecked_and_the_rest_goes_on(repo, content, why):
    repo.write({"a.py": content, "b.py": LOSSY})
    found, (gap,) = suspect(Codebase(repo.root), None, {"a.py": None, "b.py": None}, COUNTS)
    assert summary(found) == [("b.py:2", None, [])]
    assert (gap.what, gap.gap) == ("a.py", True)
    assert why in gap.why


@pytest.mark.parametrize(
    "code",
    [
        "def f(x):\n    return g(x)\ndef g(x):\n    return f(x) + f(x)",
        "a = b\nb = a\nfrom test_module import c\nprint(a, c)",
        "class A(B):\n    x = A.x\n    @property\n    def p(self): return self.p\nclass B(A): x=A().p",
        "def f(n):\n    n = jax.device_count()\n"
        + "    n = n * n if n else n + n\n" * 200
        + "    jnp.ones(n)",
        "len(); divmod(); slice(); zip()[0]; Mesh(); jax.device_put(); np.reshape(); functools.partial()()",
        "def f(rank, world_size):\n    return narrow(len() // world_size), split()[rank], range(), x[()]",
        "def f(rank):\n    dist.init_process_group(); torch.device(); torch.cuda.set_device(); int().to()\n"
        "    for _ in range(rank, 1, 0), range(): dist.barrier(*rank)\n"
        "    while min() < rank // 0: dist.broadcast_object_list(); os.putenv(); str().cuda(int())",
    ],
    ids=["functions", "names", "classes", "doubling", "no arguments", "no operands", "ranks"],
)
def test_circular_and_senseless_code_is_read_to_its_end(sources, code):
    assert sources(code, path="test_module.py").suspected() == []


WRAPS = """
    import torch, saving
    def train(model, size):
        saving.save(torch.nn.DataParallel(model) if size > 1 else model)
"""
SAVES = "def save(model):\n    return model.{}\n"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (SAVES.format("state_dict()"), SAVES.format("config"), [("saving.py:2", True, [])]),
        (SAVES.format("config"), SAVES.format("config.name"), [("saving.py:2", False, [])]),
        (SAVES.format("config"), SAVES.format("config") + OTHER, []),
    ],
)
def test_a_changed_helper_is_read_from_the_unchanged_script_that_wraps_its_model(
    repo, before, after, expected
):
    assert summary(review(repo, {"train.py": WRAPS, "saving.py": before}, {"saving.py": after})) == expected
