import pytest

from bot.model import Unchecked, UsageError
from bot.policy import Policy
from bot.selection.entries import PytestEntry, Selection
from bot.selection.select import named_files, select_named

TEST = "def test_it(): pass"
A, B, IGNORED = "tests/test_a.py", "tests/deep/test_b.py", "tests/test_ignored.py"


@pytest.fixture
def head(tree):
    return tree(
        {
            ".gitignore": "out/",
            "out/test_out.py": TEST,
            "pytest.ini": f"[pytest]\ntestpaths = tests\naddopts = --ignore={IGNORED}",
            "pkg/ops.py": "",
            "pkg/model.py": "from . import ops\nclass Model(Module):\n    def test_step(self): pass",
            "extra/test_c.py": TEST,
            "extra/checks.py": "class Checks(absltest.TestCase):\n    def testIt(self): pass",
            "docs/conf.py": "",
            A: f"import pkg.model\n{TEST}",
            B: f"import pkg.ops\n{TEST}",
            IGNORED: TEST,
        }
    )


def select(head, *arguments, cwd="", **policy):
    return select_named(head, arguments, head.root / cwd, Policy(**policy), False)


def test_paths_are_relative_to_the_working_folder_or_absolute(head, tmp_path):
    (tmp_path / "link").symlink_to(head.root)
    selection = select(head, "../test_a.py", str(tmp_path / "link" / B), cwd="tests/deep")
    assert selection == Selection((PytestEntry(A), PytestEntry(B)))


def test_test_ids_are_kept_verbatim_and_merged(head):
    names = ("Case::test_it[a::b/../c]", "test_other")
    selection = select(head, *(f"{A}::{name}" for name in names * 2))
    assert selection.entries == (PytestEntry(A, names=names),)


@pytest.mark.parametrize("whole", [A, "pkg/model.py"])
def test_a_whole_file_wins_over_its_ids(head, whole):
    assert select(head, f"{A}::test_it", whole).entries == (PytestEntry(A),)


@pytest.mark.parametrize(
    ("folder", "paths"),
    [("tests/", [B, A]), ("extra", ["extra/test_c.py"]), (".", ["extra/test_c.py", B, A])],
)
def test_a_folder_gives_what_pytest_would_collect_there(head, folder, paths):
    assert select(head, folder).entries == tuple(map(PytestEntry, paths))


def test_the_policy_limits_a_folder_but_not_a_named_file(head):
    assert select(head, "tests", exclude=["deep"]).entries == (PytestEntry(A),)
    assert select(head, B, exclude=["deep"]).entries == (PytestEntry(B),)


@pytest.mark.parametrize("path", [IGNORED, "extra/checks.py"])
def test_a_named_file_with_tests_runs_whatever_the_config_says(head, path):
    assert select(head, path) == Selection((PytestEntry(path),))


def test_source_selects_the_tests_that_reach_it(head):
    assert select(head, "pkg/ops.py").entries == (PytestEntry(B, distance=1), PytestEntry(A, distance=2))
    assert select(head, "pkg/model.py").entries == (PytestEntry(A, distance=1),)
    assert select(head, "pkg").entries == (PytestEntry(A, distance=1), PytestEntry(B, distance=1))


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("docs/conf.py", "no test imports it"),
        ("docs", "pytest collects no test in it, and no test imports from it"),
        ("pytest.ini", "it is not a Python file, and no test names it"),
    ],
)
def test_an_argument_that_leads_to_no_test_says_so(head, path, why):
    assert select(head, path) == Selection(unchecked=(Unchecked(what=path, why=why),))


@pytest.mark.parametrize("function", [select_named, named_files])
@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("absent.py::test_it", "absent.py: no such file or folder"),
        ("", "no such file or folder"),
        ("a\0b", "no such file or folder"),
        ("out/test_out.py", "git ignores it"),
        ("out", "git ignores it"),
        ("..", "outside the repository"),
        ("tests::test_it", "a test id starts with a Python file"),
    ],
)
def test_a_bad_argument_is_a_usage_error(head, function, argument, message):
    with pytest.raises(UsageError, match=message):
        function(head, [argument], head.root, Policy())


@pytest.mark.parametrize("argument", ["inner", "inner/test_a.py"])
def test_a_path_in_another_repository_is_a_usage_error(repo, tree, argument):
    repo.git("init", "-q", "inner")
    with pytest.raises(UsageError, match="in a submodule"):
        select(tree({"inner/test_a.py": TEST}), argument)


def test_the_rules_get_each_named_python_file_once(head):
    arguments = [f"{A}::test_it", "pkg", "pkg/ops.py", "pytest.ini", A]
    assert named_files(head, arguments, head.root, Policy(exclude=["model.py", A])) == [A, "pkg/ops.py"]
