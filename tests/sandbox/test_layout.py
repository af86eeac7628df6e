import tomllib

import pytest

from bot.sandbox.environment.dependencies import project_folders
from bot.sandbox.environment.layout import find_layout


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", 'tool.setuptools.packages.find.where = ["code"]'),
        ("pyproject.toml", 'tool.setuptools.package-dir = { "" = "code" }'),
        ("pyproject.toml", 'tool.setuptools.package-dir = { core = "code/core" }'),
        ("pyproject.toml", 'tool.hatch.build.targets.wheel.packages = ["code/core"]'),
        ("pyproject.toml", 'tool.hatch.build.sources = { code = "" }'),
        ("pyproject.toml", 'tool.poetry.packages = [{ include = "core", from = "code" }]'),
        ("pyproject.toml", 'tool.maturin.python-source = "code"'),
        ("pyproject.toml", 'tool.scikit-build.wheel.packages = ["code/core"]'),
        ("setup.cfg", "[options]\r\npackage_dir =\r\n    = code\r\n"),
        ("setup.cfg", "[options.packages.find]\nwhere = code"),
        ("setup.py", "setup(package_dir={'': 'code'})"),
        ("setup.py", "setup(packages=setuptools.find_packages(where='code'))"),
    ],
)
def test_declared_folder_is_the_import_root(repo, file, text):
    repo.write({file: text.encode(), "code/core/__init__.py": "", "src/kernel.py": ""})

    layout = find_layout(repo.root, "mixer", tomllib.loads(text) if file.endswith("toml") else {})

    assert (layout.roots, layout.renamed) == ([repo.root / "code"], {})


@pytest.mark.parametrize(
    ("files", "root"),
    [
        (["src/core/__init__.py"], "src"),
        (["src/kernel.cc", "bindings/python/my_mixer/__init__.py"], "bindings/python"),
        (["my_mixer/__init__.py", "old/my_mixer/__init__.py"], ""),
        (["core/__init__.py", "core/my_mixer/__init__.py"], ""),
    ],
)
def test_computed_settings_leave_the_folders_to_tell(repo, files, root):
    repo.write(dict.fromkeys(files, "") | {"setup.py": "setup(package_dir=computed())"})

    assert find_layout(repo.root, "My-Mixer", {}).roots == [repo.root / root]


def test_projects_below_the_root_count_only_if_the_root_is_none():
    below = [
        "python/setup.py",
        "libs/core/setup.py",
        "examples/demo/setup.py",
        "app/setup.py",
        "app/__init__.py",
    ]

    assert project_folders(below, bytes) == ["libs/core/", "python/"]
    assert project_folders([*below, "setup.py"], bytes) == [""]
