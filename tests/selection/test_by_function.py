"""Each case changes one `1` to `2`. `test_hit` can then behave differently, and `test_miss` cannot."""

import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.analysis.memo import Memo
from bot.model import Location
from bot.policy import Policy
from bot.run.plan import MIN_TESTS_TO_PUT_OFF, telling_first
from bot.selection.history import SeenTest, remember
from bot.selection.reach.tests import MIN_TESTS_TO_ORDER, NEAREST_TESTS
from bot.selection.select import select_changed, select_named
from tests.selection.reaching import running_files, running_tests

F = "def f(): return 1\n"
PACKAGE = {"pkg/__init__.py": "from .ops import *\nfrom .other import g\n", "pkg/other.py": "def g(): pass\n"}
HIT, BOTH = {"test_hit"}, {"test_hit", "test_miss"}


def running(ops, hit, miss="pkg.g()", head="", **more):
    tests = f"import pkg\n{head}\ndef test_hit({more.pop('fixtures', '')}): {hit}\ndef test_miss(): {miss}\n"
    before = PACKAGE | {"pkg/ops.py": ops, "test_it.py": tests} | more.get("files", {})
    return running_tests(
        before, {path: text.replace("1", "2") for path, text in before.items() if "1" in text}
    )


@pytest.mark.parametrize(
    ("ops", "hit"),
    [
        (F, "pkg.f()"),
        (F, "pkg.ops.f()"),
        (F, "from pkg.ops import f as h; h()"),
        (F, "import pkg.ops as o; o.f()"),
        (F, "run(pkg.ops)"),
        (F, "getattr(pkg, 'f')()"),
        (F, "getattr(pkg.ops, name)()"),
        (F, "patch('pkg.ops.f')"),
        (F, "import_module('pkg.ops').f()"),
        (F, "import_module(f'pkg.o{rest}')"),
        (F + "def get(m, name): return getattr(import_module(m), name)", "pkg.get(where, 'f')"),
        (F + "def by(name): return globals()[name]", "pkg.by(name)"),
        (F + "def h(): return f()", "pkg.h()"),
        (F + "def h(call=f): return call()", "pkg.h()"),
        (F + "alias = jax.jit(f)", "pkg.alias()"),
        (F + "TABLE = {}\nTABLE['a'] = f", "pkg.TABLE['a']()"),
        (F + "@jax.custom_vjp\ndef h(): pass\nh.defvjp(f, f)", "grad(pkg.h)"),
        ("@singledispatch\ndef h(x): pass\n@h.register\ndef _(x: int): return 1", "pkg.h(3)"),
        (F + "if __name__ == '__main__': f()", "run(['python', '-m', 'pkg.ops'])"),
        (F + "if __name__ == '__main__': f()", "run('torchrun pkg/ops.py --fast')"),
        ("SIZE = 1\ndef h(): return SIZE", "pkg.h()"),
        ("if fast:\n def f(): return 1\nelse:\n def f(): pass", "pkg.f()"),
        ("if version > 1:\n def f(): pass", "pkg.f()"),
        ("try:\n from a1 import f\nexcept ImportError:\n f = None\nh = f", "pkg.f()"),
        ("@custom\ndef h(): pass\n@h.def_forward\ndef _forward(): return 1", "grad(pkg.h)"),
        ("class A:\n size = 1", "pkg.A()"),
        ("class A:\n def __len__(self): return 1", "len(pkg.A())"),
        ("class A:\n def state_dict(self): return 1", "save(pkg.A())"),
        ("class A:\n @validator\n def check(self): return 1", "pkg.A()"),
        ("class A(Trainer):\n def on_start(self): return 1", "pkg.A().fit()"),
        ("class A:\n def on_start(self): return 1\nclass B(A, Trainer): pass", "pkg.B().fit()"),
        ("class A:\n def unseen(self): return 1", "library(pkg.A())"),
        (F + "def wrap(g):\n return lambda: g() + f()\ndef h(): return wrap(h)", "pkg.h()"),
    ],
)
def test_a_change_behind_a_package_runs_only_the_tests_that_reach_it(ops, hit):
    assert running(ops, hit) == HIT


@pytest.mark.parametrize(
    "hit",
    ["pkg.A().save()", "pkg.B().save()", "pkg.A().close_all()", "pkg.A().do('ave')", "call(pkg.A(), 'save')"],
)
def test_a_method_needs_both_its_class_and_its_name(hit):
    ops = """
class A:
    def save(self): return 1
    def close_all(self): self.save()
    def do(self, what): getattr(self, f"s{what}")()
    def load(self): pass
class B(A): pass
"""
    assert running(ops, hit, miss="pkg.A().load()") == running(ops, hit, miss="other.save()") == HIT


@pytest.mark.parametrize(
    "ops",
    [
        "os.environ['N'] = '1'",
        F + "f()",
        F + "state = f()",
        F + "register(f)",
        "op = Primitive()\n@op.def_abstract_eval\n" + F,
        "@registry.register('name')\n" + F,
        "ALL = []\ndef listed(g):\n ALL.append(g)\n@listed\n" + F,
        "ALL = []\nclass A:\n def __init_subclass__(cls): ALL.append(cls)\nA.x()\nclass B(A):\n size = 1",
        "def f(:\n 1",
    ],
)
def test_what_runs_or_is_registered_on_import_reaches_every_test(ops):
    assert running(ops, "pass") == BOTH


def test_a_function_that_a_config_names_reaches_every_test():
    assert running(F, "pass", files={"conf.yaml": "_target_: pkg.ops.f"}) == BOTH


@pytest.mark.parametrize(
    ("conftest", "tests"),
    [
        ("@pytest.fixture\ndef data(): return pkg.f()", HIT),
        ("@pytest.fixture\ndef data(inner): pass\n@pytest.fixture\ndef inner(): pkg.f()", HIT),
        ("@pytest.fixture(autouse=True)\ndef always(): pkg.f()", BOTH),
        ("def pytest_configure(config): pkg.f()", BOTH),
    ],
)
def test_fixtures_and_hooks_are_followed(conftest, tests):
    assert running(F, "pass", fixtures="data", files={"conftest.py": f"import pkg\n{conftest}"}) == tests


def test_a_console_script_and_a_shell_script_are_followed():
    packaging = {"pyproject.toml": '[project.scripts]\ntrain = "pkg.ops:f"'}
    assert running(F, "run(['train'])", files=packaging) == HIT
    assert (
        running(F + "if __name__ == '__main__': f()", "run('go.sh')", files={"go.sh": "python pkg/ops.py"})
        == HIT
    )


def test_a_data_file_reaches_the_tests_whose_code_names_it():
    ops = "# See sizes.json.\ndef h(): return load('sizes.json')"
    assert running(ops, "pkg.h()", files={"sizes.json": "1"}) == HIT


@pytest.mark.parametrize("new", ["class A:\n def f(self): pass\nclass B(A): pass", "class A: pass"])
def test_what_is_removed_reaches_its_users(new):
    tests = "import pkg\ndef test_hit(): pkg.B().f()\ndef test_miss(): pkg.g()\n"
    old = "class A:\n def f(self): pass\nclass B(A):\n def f(self): return 3"
    assert running_tests(PACKAGE | {"pkg/ops.py": old, "test_it.py": tests}, {"pkg/ops.py": new}) == HIT


def test_a_file_whose_tests_are_all_inherited_is_kept(select):
    before = PACKAGE | {"pkg/ops.py": F, "common.py": "import pkg\nclass Cases:\n def test_f(self): pkg.f()"}
    before |= {"test_a.py": "from common import Cases\nclass TestA(Cases): pass", "test_b.py": "import pkg"}
    assert [each.path for each in select(before, {"pkg/ops.py": F.replace("1", "2")}, True).entries] == [
        "test_a.py"
    ]


@pytest.mark.parametrize(("ops", "runs"), [(F, False), ("SIZE = 8 // count(1)", True)])
def test_code_that_no_test_calls_is_listed_and_no_gap_but_must_load(select, ops, runs):
    tests = dict.fromkeys(["test_a.py", "test_b.py"], "import pkg\ndef test_g(): pkg.g()")
    selection = select(PACKAGE | tests | {"pkg/ops.py": ops}, {"pkg/ops.py": ops.replace("1", "2")}, True)
    assert len(selection.entries) == runs
    assert [(each.what, each.gap) for each in selection.unchecked] == [("pkg/ops.py", False)] * (not runs)


def test_a_named_source_file_selects_the_tests_that_call_into_it(tree):
    tests = {
        "test_f.py": "import pkg\ndef test_f(): pkg.f()",
        "test_g.py": "import pkg\ndef test_g(): pkg.g()",
    }
    head = tree(PACKAGE | tests | {"pkg/ops.py": F})
    assert [each.path for each in select_named(head, ["pkg/ops.py"], head.root, Policy()).entries] == [
        "test_f.py"
    ]


def test_a_test_that_ran_the_function_on_several_devices_goes_first(repo, tmp_path):
    tests = "import pkg\n" + "".join(f"def test_{n}(): pkg.f()\n" for n in range(MIN_TESTS_TO_PUT_OFF + 1))
    commit = repo.commit(
        PACKAGE | {"pkg/ops.py": F, **dict.fromkeys([f"test_{c}.py" for c in "abcde"], tests)}
    )
    memo, ran = Memo({"RANKSWEEP_CACHE": str(tmp_path / "cache")}), [Location("pkg/ops.py", 1)]
    seen = [SeenTest(c == "b", 1, f"test_{c}.py::test_3") for c in "bcde"]
    remember(Codebase(repo.root, memo), dict.fromkeys(seen, ran))
    # The record outlasts lines that move, and a later one replaces it.
    remember(Codebase(repo.root, memo), {seen[1]: []})
    repo.commit({"pkg/ops.py": "\n\n" + F.replace("1", "2")})
    head = Codebase(repo.root, memo)
    entries = select_changed(
        head, BaseCodebase(head, commit, changed_files(repo.root, commit)), Policy()
    ).entries
    order = telling_first(entries)
    assert [each.path[5] for each in entries] == list("abcde")
    assert [each.path[5] for each in order] == list("dedeabc")
    assert {each.start for each in order[0].unaffected} == set(range(2, 11)) - {5}


def test_with_no_record_the_nearest_tests_that_speak_of_devices_go_first(select):
    ops = F + "def far(): return near()\ndef near(): return f()\n"
    tests = "import pkg\n" + "".join(f"def test_{n}(): pkg.far()\n" for n in range(MIN_TESTS_TO_ORDER))
    last = tests + "def test_near(): pkg.f()\ndef test_on_mesh(): pkg.far()\n"
    selection = select(
        PACKAGE | {"pkg/ops.py": ops, "test_a.py": tests, "test_z.py": last},
        {"pkg/ops.py": ops.replace("1", "2")},
        True,
    )
    first = telling_first(selection.entries)[0]
    running = set(range(2, MIN_TESTS_TO_ORDER + 4)) - {each.start for each in first.unaffected}
    assert (first.path, len(running)) == ("test_z.py", NEAREST_TESTS)
    assert running >= {MIN_TESTS_TO_ORDER + 2, MIN_TESTS_TO_ORDER + 3}


def test_code_that_is_nested_too_deeply_is_selected_by_file():
    assert running(F + "def h(): return a" + ".b" * 1500, "pkg.h()") == BOTH


def test_an_example_in_a_docstring_calls_nothing():
    other = {"pkg/other.py": 'def g():\n """>>> from pkg.ops import f"""'}
    assert running(F, "pkg.f()", files=other) == HIT


@pytest.mark.parametrize(
    ("first", "second"), [("SIZE = ROWS", "ROWS = 8"), ("SIZE = os.getenv('N')", "os.environ['N'] = '8'")]
)
def test_an_assignment_that_moves_past_what_it_reads_has_changed(first, second):
    tests = "import pkg\ndef test_hit(): pkg.SIZE\ndef test_miss(): pkg.g()\n"
    before = PACKAGE | {"pkg/ops.py": f"ROWS = 4\n{first}\n{second}", "test_it.py": tests}
    assert running_tests(before, {"pkg/ops.py": f"ROWS = 4\n{second}\n{first}"}) == HIT


def test_assignments_that_do_not_read_each_other_may_swap():
    before = PACKAGE | {"pkg/ops.py": "A = 4\nB = 8", "test_it.py": "import pkg\ndef test_a(): pkg.A + pkg.B"}
    assert running_tests(before, {"pkg/ops.py": "B = 8\nA = 4"}) == set()


@pytest.mark.parametrize(
    "ops",
    [
        "with open('sizes.json') as file:\n SIZES = load(file)",
        "if exists('sizes.json'):\n SIZES = 3",
    ],
)
def test_a_data_file_may_be_named_in_the_head_of_a_block(ops):
    assert running(ops, "pkg.SIZES", files={"sizes.json": "1"}) == HIT


def files_running(changed, tests="import pkg\ndef test_g(): pkg.g()", **files):
    """With two test files, as the nearest may run only to show that the change loads."""
    before = PACKAGE | changed | {f"{name}.py": text for name, text in files.items()}
    before |= dict.fromkeys(["test_a.py", "test_b.py"], tests)
    return len(running_files(before, {path: text.replace("1", "2") for path, text in changed.items()}))


@pytest.mark.parametrize(
    "ops",
    [
        F + "if f():\n import fast",
        F + "if f():\n READY = True",
        F + "with f():\n READY = True",
        F + "if f().is_ready():\n READY = True",
        "if __name__ != '__main__':\n os.environ['N'] = '1'",
        "if __name__ == '__main__' or in_a_worker:\n os.environ['N'] = '1'",
    ],
)
def test_the_head_of_a_block_runs_on_import_and_so_may_its_body(ops):
    assert files_running({"pkg/ops.py": ops}) == 2


@pytest.mark.parametrize(
    ("members", "hit"),
    [
        ("__call__ = _run", "pkg.A()()"),
        ("size = property(_run)", "pkg.A().size"),
        ("def go(self, how=_run): how(self)", "pkg.A().go()"),
        ("@_run\n def go(self): pass", "pkg.A().go()"),
    ],
)
def test_a_class_body_names_its_methods_with_no_dot(members, hit):
    assert "test_hit" in running(f"{F}class A:\n def _run(self): f()\n {members}", hit)


@pytest.mark.parametrize("base", ["lightning.Callback", "Callback", "lightning.Callback[int]"])
def test_a_class_may_have_the_name_of_its_base_in_a_library(base):
    ops = f"{F}from lightning import Callback\nclass Callback({base}):\n def on_start(self): f()"
    assert running(ops, "fit(pkg.Callback())") == HIT


@pytest.mark.parametrize(
    ("plugin", "tests"),
    [
        ("@pytest.fixture\ndef data(inner): pass\n@pytest.fixture\ndef inner(): pkg.f()", HIT),
        ("def pytest_runtest_setup(item): pkg.f()", BOTH),
    ],
)
def test_a_plugin_need_not_lie_among_the_tests(plugin, tests):
    files = {"conftest.py": "pytest_plugins = ['plugin']", "plugin.py": f"import pkg\n{plugin}"}
    assert running(F, "pass", fixtures="data", files=files) == tests


def test_a_fixture_that_the_settings_ask_for_reaches_every_test():
    files = {"conftest.py": "import pkg\n@pytest.fixture\ndef data(): pkg.f()"}
    assert running(F, "pass", files=files | {"pytest.ini": "[pytest]\nusefixtures = data"}) == BOTH


FIXTURES = {
    "few.py": "@pytest.fixture\ndef data(): pass",
    "many.py": "import pkg\n@pytest.fixture\ndef data(): pass\n@pytest.fixture\ndef rows(): pkg.f()",
}


def test_a_fixture_may_be_imported_under_another_name():
    assert running(F, "pass", head="from many import rows as batch", fixtures="batch", files=FIXTURES) == HIT


def test_a_fixture_that_is_now_imported_from_elsewhere_has_changed():
    tests = "from {} import data\ndef test_hit(data): pass\ndef test_miss(): pass\n"
    before = FIXTURES | {"test_it.py": tests.format("few")}
    assert running_tests(before, {"test_it.py": tests.format("many")}) == HIT


@pytest.mark.parametrize(
    "tests",
    [
        "from cases import TestCases",
        "from cases import *",
        "from cases import Base\nclass Sharding(Base):\n def test_f(self): pkg.f()",
        "if has_mesh:\n class TestA:\n  def test_f(self): pkg.f()",
        "class TestA:\n if has_mesh:\n  def test_f(self): pkg.f()",
    ],
)
def test_a_file_is_kept_for_tests_that_it_does_not_plainly_define(tests):
    cases = "import pkg\nclass Base(unittest.TestCase): pass\nclass TestCases:\n def test_g(self): pkg.f()"
    before = PACKAGE | {"pkg/ops.py": F, "cases.py": cases, "test_it.py": f"import pkg\n{tests}"}
    assert running_files(before, {"pkg/ops.py": F.replace("1", "2")}) == ["test_it.py"]


def test_a_class_under_a_condition_runs_the_tests_that_it_inherits():
    head = "class TestA:\n def test_a(self): self.make()\nif has_mesh:\n class TestB(TestA):\n"
    assert running(F, "pass", head=head + "  def make(self): pkg.f()") == {"test_a"}


EITHER = "if fast:\n from {} import h\nelse:\n from {} import h\nk = h"


@pytest.mark.parametrize(
    ("old", "new", "tests"),
    [
        (EITHER.format("a", "b"), EITHER.format("b", "a"), HIT),
        ("if fast:\n k = 3\nk = 4", "k = 3\nif fast:\n k = 4", HIT),
        ("import lib.gloo\nk = lib.k", "import lib.nccl\nk = lib.k", BOTH),
        ("import lib\nk = lib.k", "import lib, lib.patches\nk = lib.k", BOTH),
        ("import lib\nk = lib.k", "import lib, lib.ops\nk = lib.ops.k", HIT),
    ],
)
def test_which_import_or_assignment_takes_effect_is_compared(old, new, tests):
    before = PACKAGE | {
        "pkg/ops.py": old,
        "test_it.py": "import pkg\ndef test_hit(): pkg.k\ndef test_miss(): pass",
    }
    assert running_tests(before, {"pkg/ops.py": new}) == tests


@pytest.mark.parametrize("other", [{}, {"pkg/ops.py": F}])
def test_a_second_changed_file_takes_no_test_away(other):
    tests = "import pkg, starts\ndef test_go(): starts.go()"
    starts = "def go(): run([python, '-m', 'tool'])"
    assert files_running({"tool.py": "print(1)", **other}, tests, starts=starts) == 2


ALIAS = "Rows = Float[Array, '1']\n"


@pytest.mark.parametrize(
    ("ops", "hit"),
    [
        (ALIAS + "class A(BaseModel):\n rows: Rows", "pkg.A()"),
        (ALIAS + "class A(BaseModel):\n rows: 'Rows | None'", "pkg.A()"),
        (ALIAS + "class A(BaseModel):\n rows: list['Rows'] = []", "pkg.A()"),
        (ALIAS + "@jaxtyped(typechecker=check)\ndef h(x: Rows): pass", "pkg.h(x)"),
        (ALIAS + "@pydantic.validate_call\ndef h(*x: 'list[Rows]'): pass", "pkg.h(x)"),
        (ALIAS + "from beartype import beartype as checked\n@checked\ndef h() -> Rows: pass", "pkg.h()"),
        (ALIAS + "def h():\n @beartype\n def inner(x: Rows): pass", "pkg.h()"),
        (ALIAS + "def h(x: Rows): pass", "get_type_hints(pkg.h)"),
        ("class A:\n size = 1\nclass B:\n def __init__(self, a: A): pass", "tyro.cli(pkg.B)"),
    ],
)
def test_an_annotation_is_followed_where_something_reads_it(ops, hit):
    assert running(f"{ops}\ndef plain(x: Rows, a: A): pass", hit, miss="pkg.plain()") == HIT


@pytest.mark.parametrize(
    "files",
    [
        {"conftest.py": "install_import_hook('pkg', 'typeguard.typechecked')"},
        {"conftest.py": "from beartype.claw import beartype_package\nbeartype_package('pkg')"},
        {"pytest.ini": "[pytest]\naddopts = --jaxtyping-packages=pkg,beartype.beartype"},
    ],
)
def test_an_import_hook_reads_every_annotation(files):
    assert running(ALIAS + "def h(x: Rows): pass", "pkg.h(x)", files=files) == HIT


@pytest.mark.parametrize(
    ("old", "new", "tests"),
    [
        ("__all__ = ['f', 'h']", "__all__ = ['h']", HIT),
        ("__all__ = ['f', 'h']", "__all__ = ['f', 'h']\n__all__.remove('f')", BOTH),
        ("__all__ = more + ['h']\n__all__ += ['f']", "__all__ = more + ['h']\n__all__ += []", HIT),
        ("", "__all__ = ['h']", BOTH),
        ("__all__ = ['h'] + more", "__all__ = ['h']", BOTH),
    ],
)
def test_a_name_that_leaves_the_exports_reaches_its_users(old, new, tests):
    ops, uses = F + "def h(): pass\n", "import pkg\ndef test_hit(): pkg.f()\ndef test_miss(): pkg.h()"
    before = PACKAGE | {"pkg/ops.py": ops + old, "test_it.py": uses, "pkg/test_ops.py": "import pkg"}
    assert running_tests(before, {"pkg/ops.py": ops + new}) == tests


@pytest.mark.parametrize(
    ("path", "kept", "lost", "tests"),
    [
        ("pkg/ops.py", "", "@registry.register('name')\n", BOTH),
        ("pkg/ops.py", "ALL = []\ndef listed(g): ALL.append(g)\n", "@listed\n", BOTH),
        ("pkg/ops.py", "@custom_jvp\ndef h(): pass\n", "@h.defjvp\n", HIT),
        ("pkg/ops.py", "", "@jax.jit\n", set()),
        ("conftest.py", "", "@pytest.fixture(autouse=True)\n", BOTH),
    ],
)
@pytest.mark.parametrize("rest", [F, ""])
def test_what_no_longer_runs_unasked_reaches_the_tests_that_it_ran_for(path, kept, lost, tests, rest):
    uses = "import pkg\ndef test_hit(): pkg.h()\ndef test_miss(): pkg.g()"
    before = PACKAGE | {"pkg/ops.py": "", "test_it.py": uses, path: kept + lost + F}
    assert running_tests(before, {path: kept + rest}) == tests


@pytest.mark.parametrize(
    ("ops", "hit"),
    [
        (F + "if fast:\n globals()['h'] = lib.h", "pkg.f()"),
        (F + "def h(): return globals()['f']()", "pkg.h()"),
    ],
)
def test_globals_with_a_literal_key_names_only_that(ops, hit):
    assert running(ops, hit) == HIT


@pytest.mark.parametrize(
    ("decorator", "tests"), [("@timed", HIT), ("@timed('a')", HIT), ("@listed", BOTH), ("@timed(g())", BOTH)]
)
def test_to_import_a_decorator_is_no_more_than_to_apply_it(decorator, tests):
    tools = "ALL = []\ndef listed(g): ALL.append(g)\ndef timed(g): return g"
    uses = "import pkg\ndef test_hit(): pkg.f()\ndef test_miss(): pkg.g()"
    before = PACKAGE | {"pkg/ops.py": "", "pkg/tools.py": tools, "test_it.py": uses}
    new = f"from pkg import g\nfrom .tools import {decorator[1:].partition('(')[0]}\n{decorator}\n{F}"
    assert (
        running_tests(before, {"pkg/ops.py": new.removeprefix("from pkg import g\n" * (tests == HIT))})
        == tests
    )


@pytest.mark.parametrize(
    ("ops", "hit", "miss"),
    [
        (F + "TABLE = [f]\nTABLE.append(None)", "pkg.TABLE", "pkg.g()"),
        (F + "log = logging.getLogger('pkg.ops')", "pkg.f()", "pkg.log"),
        (ALIAS + "class A:\n rows: Rows\ndef h(cls: Rows): get_type_hints(cls)", "pkg.h(pkg.A)", "pkg.h(B)"),
    ],
)
def test_what_only_looks_like_a_use_selects_nothing(ops, hit, miss):
    assert running(ops, hit, miss) == HIT


def test_an_imported_decorator_runs_for_every_test():
    files = {"pkg/tools.py": "def timed(g): return 1"}
    assert running("from .tools import timed\n@timed\ndef h(): pass", "pass", files=files) == BOTH


@pytest.mark.parametrize(("start", "files"), [("", 0), ("command = ", 2)])
def test_a_command_in_a_docstring_starts_nothing(start, files):
    starts = f'def go():\n {start}"""Use:\n\n python tool.py\n """'
    tests = "import starts\ndef test_go(): starts.go()"
    assert files_running({"tool.py": "print(1)"}, tests, starts=starts) == files


@pytest.mark.parametrize("block", ["match backend:\n case 'a':\n  {}", "for _ in tries:\n {}"])
def test_an_import_may_stand_in_any_block(block):
    files = {"pkg/fast.py": F}
    assert running(block.format("from .fast import f"), "pkg.f()", files=files) == HIT


@pytest.mark.parametrize(("old", "new"), [("fast.txt", "fast.py"), ("hooks_off.py", "conftest.py")])
def test_a_file_that_is_renamed_to_what_tests_load_is_new_to_them(select, old, new):
    code = F + "def pytest_configure(): pass"
    before = {old: code, "test_it.py": "def test_it():\n import fast\n fast.f()"}
    assert [each.path for each in select(before, {old: None, new: code}, True).entries] == ["test_it.py"]
