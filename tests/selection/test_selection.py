import os

import pytest

from bot.model import Unchecked
from bot.selection.entries import PytestEntry, Selection

TWO_TESTS = "def test_a():\n    assert 1\n\ndef test_b():\n    assert 2\n"
B_EDITED = TWO_TESTS.replace("2", "3")
OLD, NEW = "size = 1\n", "size = 2\n"


def importing(name):
    return f"import {name}\n{TWO_TESTS}"


def distances(selection):
    return [(entry.path, entry.distance) for entry in selection.entries]


@pytest.mark.parametrize("content", [B_EDITED, b"\xef\xbb\xbf" + B_EDITED.replace("\n", "\r\n").encode()])
def test_a_changed_test_file_is_narrowed(select, content):
    selection = select({"test_a.py": TWO_TESTS, "test_b.py": TWO_TESTS}, {"test_a.py": content}, True)
    assert selection == Selection((PytestEntry("test_a.py", unaffected=(range(1, 3),)),))


@pytest.mark.parametrize(
    "after",
    [
        {"test_a.py": "# Note.\n" + importing("model")},
        {"test_a.py": importing("model").partition("def test_b")[0]},
        {"test_a.py": None},
        {"test_a.py": None, "test_b.py": importing("model")},
        {"model.py": '"""The model."""\n# Note.\nsize = (1)\n'},
        {"README.md": "text"},
    ],
)
def test_a_change_that_affects_no_test_selects_nothing(select, after):
    assert select({"test_a.py": importing("model"), "model.py": OLD}, after, True) == Selection()


@pytest.mark.parametrize(
    ("after", "path"),
    [
        ({"test_new.py": "def test_new(): pass"}, "test_new.py"),
        ({"test_new.py": "from elsewhere import *"}, "test_new.py"),
        ({"test_a.py": B_EDITED + "def future[T]?(): ..."}, "test_a.py"),
        ({"test_a.py": B_EDITED + "x = " + "+".join("1" * 900)}, "test_a.py"),
        ({"test_a.py": None, "moved/test_a.py": TWO_TESTS}, "moved/test_a.py"),
    ],
)
def test_a_new_moved_or_unparsed_test_file_runs_whole(select, after, path):
    assert select({"test_a.py": TWO_TESTS}, after).entries == (PytestEntry(path),)


def test_a_changed_test_file_that_imports_changed_source_runs_whole(select):
    before = {"test_a.py": importing("model"), "model.py": OLD}
    assert select(before, {"test_a.py": "import model\n" + B_EDITED, "model.py": NEW}).entries == (
        PytestEntry("test_a.py"),
    )


def test_a_changed_base_class_selects_the_files_that_import_it(select):
    selection = select(
        {"test_base.py": TWO_TESTS, "test_a.py": importing("test_base")}, {"test_base.py": B_EDITED}
    )
    assert distances(selection) == [("test_base.py", 0), ("test_a.py", 1)]


def test_a_helper_named_like_a_test_file_selects_only_its_users(select):
    selection = select({"test_utils.py": OLD, "test_a.py": importing("test_utils")}, {"test_utils.py": NEW})
    assert distances(selection) == [("test_a.py", 1)]


def test_tests_come_nearest_first(select):
    before = {
        "src/pkg/ops.py": OLD,
        "src/pkg/layer.py": "def build():\n    from . import ops, model",
        "src/pkg/model.py": "from .layer import build\ndef future[T]?(): ...",
        "src/pkg/test_beside.py": importing("pkg.ops"),
        "tests/test_far.py": importing("pkg.model"),
        "tests/test_middle.py": importing("pkg.layer"),
        "tests/test_direct.py": importing("pkg.ops"),
        "tests/test_ops.py": importing("pkg.ops"),
        "tests/test_ranks.py": importing("pkg.ops, torch.distributed"),
        "tests/test_unrelated.py": importing("os"),
    }
    assert distances(select(before, {"src/pkg/ops.py": NEW})) == [
        ("tests/test_ops.py", 1),
        ("tests/test_ranks.py", 1),
        ("src/pkg/test_beside.py", 1),
        ("tests/test_direct.py", 1),
        ("tests/test_middle.py", 2),
        ("tests/test_far.py", 3),
    ]


@pytest.mark.parametrize(
    "after",
    [
        {"pkg/ops.py": None},
        {"pkg/ops.py": None, "pkg/renamed.py": OLD},
        {"pkg/ops.py": "def future[T]?(): ..."},
        {"pkg/__init__.py": NEW},
        {"pkg/__init__.py": None},
    ],
)
def test_whatever_happens_to_a_module_or_its_package_selects_its_importers(select, after):
    before = {"pkg/__init__.py": "", "pkg/ops.py": OLD, "test_a.py": importing("pkg.ops")}
    assert distances(select(before, after)) == [("test_a.py", 1)]


def test_a_change_to_type_parameters_alone_is_a_change(select):
    before = {"ops.py": "def first[T](): ...", "test_a.py": importing("ops")}
    assert distances(select(before, {"ops.py": "def first[U](): ..."})) == [("test_a.py", 1)]


def test_a_test_inside_a_package_loads_that_package(select):
    before = {"pkg/__init__.py": "from . import ops", "pkg/ops.py": OLD, "pkg/test_a.py": TWO_TESTS}
    assert distances(select(before, {"pkg/ops.py": NEW})) == [("pkg/test_a.py", 2)]


@pytest.mark.parametrize(
    ("after", "steps"), [({"a/conftest.py": NEW}, 1), ({"a/conftest.py": None}, 1), ({"plugin.py": NEW}, 2)]
)
def test_a_conftest_passes_a_change_to_the_tests_below_it(select, after, steps):
    tests = dict.fromkeys(["a/deep/test_a.py", "ab/test_b.py"], TWO_TESTS)
    before = tests | {"a/conftest.py": "pytest_plugins = ['plugin']", "plugin.py": OLD}
    assert distances(select(before, after)) == [("a/deep/test_a.py", steps)]


def test_a_conftest_above_a_project_s_config_does_not_reach_it(select):
    before = {"conftest.py": OLD, "test_a.py": TWO_TESTS, "sub/pytest.ini": "", "sub/test_b.py": TWO_TESTS}
    assert distances(select(before, {"conftest.py": NEW})) == [("test_a.py", 1)]


def test_a_plugin_in_addopts_reaches_every_test(select):
    before = {"pytest.ini": "[pytest]\naddopts = -p plugin", "plugin.py": OLD, "test_a.py": TWO_TESTS}
    assert distances(select(before, {"plugin.py": NEW})) == [("test_a.py", 1)]


def test_a_linked_module_changes_with_its_original(repo, select):
    repo.write({"shared/ops.py": OLD})
    (repo.root / "linked.py").symlink_to("shared/ops.py")
    assert distances(select({"test_a.py": importing("linked")}, {"shared/ops.py": NEW})) == [("test_a.py", 2)]


@pytest.mark.parametrize(
    ("old", "new", "entries"), [("-q", "-x", (PytestEntry("a/test_it.py", "a", 1),)), ("1.0", "2.0", ())]
)
def test_only_a_change_to_pytest_s_own_settings_selects_a_project(select, old, new, entries):
    config = "[project]\nversion = '1.0'\n[tool.pytest.ini_options]\naddopts = '-q'"
    before = {"a/pyproject.toml": config, "a/test_it.py": TWO_TESTS, "b/test_it.py": TWO_TESTS}
    assert select(before, {"a/pyproject.toml": config.replace(old, new)}).entries == entries


@pytest.mark.parametrize("content", [NEW, None])
def test_a_module_reaches_only_its_own_project_s_tests(select, content):
    files = {"requirements.txt": "", "data.py": OLD, "tests/test_data.py": importing("data")}
    before = {f"{project}/{name}": text for project in "ab" for name, text in files.items()}
    assert select(before, {"a/data.py": content}).entries == (PytestEntry("a/tests/test_data.py", "a", 1),)


@pytest.mark.parametrize(
    ("path", "content", "why"),
    [
        ("lonely.py", NEW, "no test imports it"),
        ("slow.py", NEW, "the only tests that import it are left out by the config"),
        ("tests/test_slow.py", B_EDITED, "pytest is told to `--ignore` it"),
        ("other/test_b.py", B_EDITED, "it is outside `testpaths` in pytest.ini"),
        ("tests/build/test_b.py", B_EDITED, "`norecursedirs` keeps pytest out of tests/build"),
        ("tests/checks.py", B_EDITED, "its name does not match pytest's `python_files`"),
    ],
)
def test_a_changed_file_that_nothing_runs_is_listed_with_the_reason(select, path, content, why):
    config = "[pytest]\ntestpaths = tests\naddopts = --ignore=tests/test_slow.py"
    before = {"pytest.ini": config, "slow.py": OLD, "tests/test_slow.py": importing("slow")}
    assert select(before, {path: content}) == Selection(unchecked=(Unchecked(what=path, why=why),))


def test_the_policy_limits_the_tests_but_not_the_source_that_selects_them(select):
    before = {"model.py": OLD} | dict.fromkeys(["a/test_a.py", "b/test_b.py"], importing("model"))
    selection = select(before, {"model.py": NEW, "b/test_new.py": B_EDITED}, paths=["a/"])
    assert selection == Selection((PytestEntry("a/test_a.py", distance=1),))


@pytest.mark.parametrize("folder", ["-a b", "new\nline", "[x]*", os.fsdecode(b"\xff")])
def test_odd_file_names_are_selected_and_reported(select, folder):
    before = {f"{folder}/test_a.py": importing("model"), f"{folder}/model.py": OLD}
    selection = select(before, {f"{folder}/model.py": NEW, f"{folder}/lonely.py": NEW})
    assert distances(selection) == [(f"{folder}/test_a.py", 1)]
    assert "lonely.py" in selection.unchecked[0].model_dump_json()


def test_a_file_that_names_what_was_edited_leads_those_that_only_load_it(select):
    layers = "def attend():\n    return 1\n\ndef embed():\n    return 2\n"
    before = {
        "pkg/__init__.py": "from pkg.layers import *",
        "pkg/layers.py": layers,
        "test_a.py": importing("pkg.layers") + "pkg.layers.embed\n",
        "test_b.py": importing("pkg") + "mesh = 1\n",
        "test_c.py": importing("pkg") + "pkg.attend\n",
    }
    selection = select(before, {"pkg/layers.py": layers.replace("1", "3")})
    assert distances(selection) == [("test_c.py", 2), ("test_a.py", 1), ("test_b.py", 2)]


@pytest.mark.parametrize(
    ("content", "unedited"),
    [
        (f"{NEW}{B_EDITED}", (range(2, 4),)),
        (f"{NEW}{TWO_TESTS}", ()),
        (f"{NEW}{TWO_TESTS}\ndef test_c():\n    pass\n", (range(2, 4), range(5, 7))),
    ],
)
def test_where_a_shared_line_changes_the_unedited_tests_are_known(select, content, unedited):
    selection = select({"test_a.py": OLD + TWO_TESTS}, {"test_a.py": content})
    assert [(entry.unaffected, entry.later) for entry in selection.entries] == [((), unedited)]
