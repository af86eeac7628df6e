import pytest

from bot.analysis.projects import Projects

TEST = "a/b/tests/unit/test_x.py"


@pytest.mark.parametrize(
    ("files", "project"),
    [
        ([], ""),
        (["a/pyproject.toml"], "a"),
        (["a/pyproject.toml", "a/b/setup.py"], "a/b"),
        (["a/b/setup.cfg"], "a/b"),
        (["a/b/pytest.ini"], "a/b"),
        (["pytest.ini", "a/b/requirements.txt"], "a/b"),
        (["a/requirements.txt"], ""),
        (["a/b/tox.ini"], ""),
        (["a/setup.py", "a/b/tests/requirements.txt", "a/b/tests/pytest.ini"], "a"),
        (["a/b/tests/unit/pytest.ini"], ""),
        (["a/__init__.py", "a/b/__init__.py", "a/b/setup.py", "a/b/requirements.txt"], ""),
    ],
)
def test_pytest_starts_in_the_nearest_project(tree, files, project):
    assert Projects(tree([TEST, *files])).project(TEST) == project
