import pytest

from bot.analysis.modules import Modules

TEST = "tests/test_a.py"


@pytest.mark.parametrize(
    ("name", "expected", "others"),
    [
        ("model", "model.py", ["examples/model.py"]),
        ("pkg", "pkg/__init__.py", ["pkg.py"]),
        ("pkg.model", "src/pkg/model.py", ["src/pkg/__init__.py"]),
        ("space.inner.model", "space/inner/model.py", []),
        ("shared", "tests/shared.py", ["shared.py"]),
        ("shared", "shared.py", ["tests/__init__.py", "tests/shared.py"]),
        ("tests.shared", "tests/shared.py", []),
        ("train", "scripts/train.py", ["examples/old/train.py"]),
        ("lib.ops", "libs/lib/src/lib/ops.py", ["libs/lib/pyproject.toml", "libs/lib/src/lib/__init__.py"]),
        ("profile", "profile.py", []),
    ],
)
def test_an_absolute_import_finds_the_likeliest_file(tree, name, expected, others):
    assert Modules(tree([TEST, expected, *others])).resolve(TEST, name) == expected


@pytest.mark.parametrize(
    ("importer", "name", "files"),
    [
        (TEST, "logging", ["pkg/logging.py"]),
        ("pkg/a.py", "logging", ["pkg/logging.py"]),
        ("pkg/a.py", "jax", ["pkg/__init__.py", "pkg/jax.py"]),
        (TEST, "jax", ["pkg/__init__.py", "pkg/backends/jax.py"]),
        ("wrappers/optax.py", "optax", []),
        (TEST, "space", ["space/a.py"]),
        (TEST, "tools.io", ["tools.py", "other/tools/io.py"]),
        (TEST, "", ["__init__.py"]),
    ],
)
def test_a_file_that_only_shares_the_name_is_not_loaded(tree, importer, name, files):
    assert Modules(tree([importer, *files])).resolve(importer, name) is None


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [
        ("b", 1, "pkg/sub/b.py"),
        ("", 1, "pkg/sub/__init__.py"),
        ("c.d", 2, "pkg/c/d.py"),
        ("c", 2, None),
        ("b", 9, None),
    ],
)
def test_a_relative_import_starts_at_the_importer(tree, name, level, expected):
    codebase = tree(["pkg/sub/a.py", "pkg/sub/b.py", "pkg/sub/__init__.py", "pkg/c/d.py", "b.py"])
    assert Modules(codebase).resolve("pkg/sub/a.py", name, level) == expected


def test_pythonpath_comes_before_the_project_folder(tree):
    codebase = tree(
        {"pytest.ini": "[pytest]\npythonpath = lib", "lib/model.py": "", "model.py": "", TEST: ""}
    )
    assert Modules(codebase).resolve(TEST, "model") == "lib/model.py"


def test_a_test_folder_inside_a_package_imports_its_own_files(tree):
    codebase = tree(["pkg/__init__.py", f"pkg/{TEST}", "pkg/tests/shared.py"])
    assert Modules(codebase).resolve(f"pkg/{TEST}", "shared") == "pkg/tests/shared.py"


def test_in_importlib_mode_the_test_s_folder_does_not_come_first(tree):
    config = {"pytest.ini": "[pytest]\naddopts = --import-mode=importlib"}
    codebase = tree(config | dict.fromkeys([TEST, "tests/pkg/__init__.py", "src/pkg/__init__.py"], ""))
    assert Modules(codebase).resolve(TEST, "pkg") == "src/pkg/__init__.py"


def test_each_project_gets_its_own_module(tree):
    files = [f"{project}/{name}" for project in "ab" for name in ("requirements.txt", "data.py", TEST)]
    modules = Modules(tree([*files, "data.py"]))
    assert [modules.resolve(f"{project}/{TEST}", "data") for project in "ab"] == ["a/data.py", "b/data.py"]


@pytest.mark.parametrize(
    ("edit", "folder"), [("sys.path.append(HERE)", "tests"), ("sys.path.append(ROOT / 'pkg')", "pkg")]
)
def test_a_conftest_can_put_a_package_folder_on_the_path(tree, edit, folder):
    codebase = tree(
        {"tests/conftest.py": edit, f"{folder}/__init__.py": "", f"{folder}/data.py": "", TEST: ""}
    )
    assert Modules(codebase).resolve(TEST, "data") == f"{folder}/data.py"
