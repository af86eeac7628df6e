import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.analysis.pytest_settings import Settings
from bot.selection.outline import Outline
from tests.selection.reaching import running_tests

SOURCE = '''"""Tests."""
import os
os.environ["MODE"] = "fast"
from lib import build, only_for_second
SIZE = 8

def make():
    return build(SIZE)

@pytest.fixture
def test_data():
    return 10

@pytest.mark.parametrize("n", [1])
def test_first(n):
    """The first."""
    prepare()
    assert make()

def test_second():
    assert only_for_second(2)

def test_caller():
    test_first(3)

class Trainer(LightningModule):
    def test_step(self):
        return 20

@mark(30)
class Sharding(parameterized.TestCase):
    width = 4

    def setUp(self):
        self.x = 5

    def test_method(self):
        assert self.x == 6

    def test_other(self):
        assert self.width
'''
ALL, FIRST, METHODS = "all", {"test_first", "test_caller"}, {"test_method", "test_other"}
SECOND = "def test_second():\n    assert only_for_second(2)\n"
IMPORT = "from lib import build, only_for_second\n"
NEW = "def test_new():\n    assert extra()\n"


def affected(new, old=SOURCE, options=None):
    """The names of the tests that will run."""
    ini = "".join(f"{key} = {' '.join(values)}\n" for key, values in (options or {}).items())
    running = running_tests({"test_it.py": old, "pytest.ini": f"[pytest]\n{ini}"}, {"test_it.py": new})
    every = Outline(ast.parse(new), Settings(options or {})).tests
    return ALL if running == {key[-1] for key in every} else running


def edited(old, new):
    assert SOURCE.count(old) == 1
    return SOURCE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new", "tests"),
    [
        ("second(2)", "second(2.0)", {"test_second"}),
        ("== 6", "== 7", {"test_method"}),
        ("SIZE = 8", "SIZE = 1", FIRST),
        ("build(SIZE)", "build(1)", FIRST),
        ("mark(30)", "mark(31)", METHODS),
        ("width = 4", "width = 3", METHODS),
        ("self.x = 5", "self.x = 1", METHODS),
        (IMPORT, IMPORT + "from other import build\ndef test_new(): build()\n", {"test_new", *FIRST}),
        (IMPORT, IMPORT + "from other import prepare\ndef test_new(): prepare()\n", {"test_new", *FIRST}),
        ("[1]", "[True]", {"test_first", "test_caller"}),
        ("    prepare()\n", "", {"test_first", "test_caller"}),
        ("def test_second", "def test_renamed", {"test_renamed"}),
        (SECOND, SECOND + NEW, {"test_new"}),
        (SECOND, SECOND + SECOND.replace("2", "3"), {"test_second"}),
        (IMPORT, IMPORT + "import extra\n" + NEW, {"test_new"}),
        (IMPORT, "from lib import extra, build, only_for_second\n" + NEW, {"test_new"}),
        (SECOND, SECOND + "class TestNew:\n size = 1\n def test_in(self): go()\n", {"test_in"}),
        ("self.width\n", "self.width\nclass Wide(Sharding):\n width = 8\n", {"test_method", "test_other"}),
    ],
)
def test_a_change_affects_the_tests_that_use_it(old, new, tests):
    assert affected(edited(old, new)) == tests


@pytest.mark.parametrize(
    "new",
    [
        edited("The first.", "One."),
        edited('"""Tests."""\n', "# Tests.\n\n\n"),
        edited("build(SIZE)", "build(\n        SIZE,  # rows\n    )"),
        edited("build, only_for_second", "only_for_second, build"),
        edited(SECOND, ""),
        edited(SECOND, "").replace(", only_for_second", ""),
        edited(SECOND, "") + SECOND,
        SOURCE.partition("@mark(30)")[0],
        SOURCE.replace("\n", "\r\n"),
    ],
)
def test_layout_and_removed_tests_affect_nothing(new):
    assert affected(new) == set()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"fast"', '"slow"'),
        (IMPORT, IMPORT + "import registers_itself\n"),
        ('os.environ["MODE"] = "fast"\n' + IMPORT, IMPORT + 'os.environ["MODE"] = "fast"\n'),
    ],
)
def test_a_change_to_what_tests_share_affects_all(old, new):
    assert affected(edited(old, new)) == ALL


def test_a_test_that_a_helper_calls_affects_the_helper_s_callers():
    old = SOURCE + "def again(): test_second()\ndef test_again(): again()\n"
    assert affected(old.replace("second(2)", "second(3)"), old) == {"test_second", "test_again"}


def test_removing_an_override_runs_the_inherited_test():
    new = SOURCE + "class Wide(Sharding):\n    width = 8\n"
    assert affected(new, new + "    def test_other(self): skip()\n") == {"test_other"}


def test_a_mixin_s_tests_are_narrowed_too():
    old = "class Mixin:\n def test_a(self): go(1)\n def test_b(self): go(2)\nclass A(Mixin, TestCase): pass"
    assert affected(old.replace("1", "3"), old) == {"test_a"}


def test_the_project_s_own_test_names_are_followed():
    old = "def check_a(): test_helper()\nclass ASuite:\n def check_b(self): go(2)\ndef test_helper(): go(3)"
    options = {"python_functions": ("check",), "python_classes": ("*Suite",)}
    assert affected(old.replace("2", "0"), old, options) == {"check_b"}
    assert affected(old.replace("3", "0"), old, options) == {"check_a"}


@given(st.lists(st.sets(st.integers(0, 5)), min_size=6, max_size=6), st.integers(0, 5))
def test_exactly_the_tests_that_lead_to_an_edited_one_are_affected(calls, changed):
    def source(marked):
        bodies = [[f"test_{other}()" for other in sorted(called)] for called in calls]
        tests = [
            f"def test_{n}(): return [{n == marked}, {', '.join(body)}]" for n, body in enumerate(bodies)
        ]
        return "\n".join([*tests, "def test_apart(): go()"])

    expected = {changed}
    for _ in calls:
        expected |= {number for number, called in enumerate(calls) if called & expected}
    assert affected(source(changed), source(None)) == {f"test_{number}" for number in expected}


def test_a_test_that_asks_for_a_fixture_by_a_mark_is_no_fixture():
    old = "class TestA:\n @mark.usefixtures('a')\n def test_a(self): go(1)\n def test_b(self): go(2)"
    assert affected(old.replace("1", "3"), old) == {"test_a"}
