import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.github.suggestions.placing import MAX_LINES, place
from tests.github.suggestions.fixes import PATH, diff

BASE = "".join(f"line {number}\n" for number in range(1, 31))
# GitHub shows lines 7 to 13, and 22 to 28.
HEAD = BASE.replace("line 10\n", "ten\n").replace("line 25\n", "score\n")
FIX = diff(HEAD, HEAD.replace("ten\n", "TEN\n"))


def patches(base=BASE, head=HEAD, path=PATH):
    return {path: diff(base, head).split("\n", 2)[2].removesuffix("\n")}


def placed(fix, shown=None):
    spot = place(fix, shown or patches())
    return spot and (spot.replacement.start, spot.replacement.stop - 1, list(spot.replacement.text))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ten\n", "TEN\n", (10, 10, ["TEN"])),
        ("ten\nline 11\n", "both\n", (10, 11, ["both"])),
        ("ten\n", "", (10, 10, [])),
        ("ten\n", "guard\nten\n", (9, 9, ["line 9", "guard"])),
        ("line 7\n", "guard\nline 7\n", (7, 7, ["guard", "line 7"])),
        ("line 13\n", "line 13\nguard\n", (13, 13, ["line 13", "guard"])),
        ("line 8\nline 9\nten\n", "8\nline 9\n10\n", (8, 10, ["8", "line 9", "10"])),
        ("line 14\n", "outside\n", None),
        ("line 13\nline 14\n", "half outside\n", None),
        ("ten\n", "\n", None),
        ("ten\n", "a\u202eb\n", None),
        ("ten\n", "a\rb\n", None),
    ],
)
def test_a_suggestion_covers_just_the_replaced_lines_inside_a_hunk(old, new, expected):
    assert placed(diff(HEAD, HEAD.replace(old, new))) == expected


def test_a_fix_is_suggested_whole_or_not_at_all():
    with_import = diff(HEAD, "import jax\n" + HEAD.replace("ten\n", "TEN\n"))

    assert placed(with_import) is None
    assert placed(diff(HEAD, HEAD.replace("ten\n", "TEN\n").replace("score\n", "SCORE\n"))) is None
    assert placed(FIX + diff("a\n", "b\n", "other.py"), patches() | patches("", "a\n", "other.py")) is None
    assert placed(with_import, patches(base="")) == (1, 10, ["import jax", *BASE.split("\n")[:9], "TEN"])


def test_a_fix_whose_edits_lie_far_apart_is_not_suggested():
    head = "".join(f"line {number}\n" for number in range(MAX_LINES + 1))

    assert placed(diff(head, f"import jax\n{head}use(jax)\n"), patches("", head)) is None


@pytest.mark.parametrize(
    "fix",
    [
        FIX.replace("-ten", "-harmless"),
        FIX.replace(" line 8", " not there"),
        FIX.replace("@@ -7,7", "@@ -8,7"),
        FIX.replace("@@ -7,7", "@@ -7,999999999"),
        FIX.replace("+7,7", "+7,2"),
        FIX.replace("+TEN", "+ten"),
        FIX.replace("b/tests", "b/elsewhere"),
        FIX.replace(PATH, "unchanged.py"),
        FIX + FIX.split("\n", 2)[2],
        FIX + "trailing words\n",
        f"diff --git a/{PATH} b/{PATH}\nold mode 100644\nnew mode 100755\n{FIX}",
        FIX.replace("+TEN", "+" + "x" * 9000),
        "",
    ],
    ids=lambda _: "",
)
def test_a_diff_that_is_malformed_or_not_of_the_real_file_is_not_suggested(fix):
    assert placed(fix) is None


def test_diffs_as_git_writes_them_are_read():
    hunk = "@@ -1 +1 @@ def f():\n-\ufeffold\r\n\\ No newline at end of file\n+new\r\n"
    quoted = 'diff --git x y\nindex 1..2 100644\n--- "a/\\303\\251 b.py"\t\n+++ "b/\\303\\251 b.py"\t\n'

    assert placed(quoted + hunk, {"é b.py": "@@ -0,0 +1 @@\n+\ufeffold\r"}) == (1, 1, ["new"])


TEXTS = st.lists(st.sampled_from(["a", "", "-- b", "++ c", "@@ -1 +1 @@", "\\", "\td"]), max_size=14)


@given(TEXTS, TEXTS, TEXTS)
def test_applying_a_suggestion_gives_the_fixed_file(base, head, fixed):
    before, now, after = ("".join(f"{line}\n" for line in text) for text in (base, head, fixed))

    if base != head and (spot := placed(diff(now, after), patches(before, now))):
        first, last, text = spot
        assert [*head[: first - 1], *text, *head[last:]] == fixed
