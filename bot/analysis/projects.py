"""Which project of the repository a file belongs to, and which pytest settings hold for it."""

from functools import cache, cached_property

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.folders import above, basename, is_within, join, parent
from bot.analysis.pytest_settings import CONFIG_NAMES, Options, Settings, flag_values, read_options

SOURCE_FOLDERS = ("src", "python", "lib")
_TEST_FOLDERS = frozenset({"tests", "test"})


class Projects:
    def __init__(self, codebase: Codebase, *pytest_args: str) -> None:
        self.codebase = codebase
        self.pytest_args = pytest_args
        # Asked for every file, and the same for all of a folder.
        self._project = cache(self._find_project)
        self._settings = cache(self._find_settings)
        self._config = cache(self._find_config)
        self._options = cache(self._read_options)

    @cached_property
    def folders(self) -> frozenset[str]:
        holding_files = {parent(path) for path in self.codebase.paths}
        return frozenset(holding_files.union(*map(above, holding_files)))

    @cached_property
    def test_files(self) -> frozenset[str]:
        """The files that are named like tests. pytest may still be told to ignore some."""
        return frozenset(filter(self.is_test_file, self.codebase.paths))

    def is_test_file(self, path: str) -> bool:
        if not path.endswith(".py") or basename(path) in ("conftest.py", "__init__.py"):
            return False
        return self.settings(path).names_test_file(path)

    def project(self, path: str) -> str:
        """The folder that pytest starts in to run this file."""
        return self._project(parent(path))

    def settings(self, path: str) -> Settings:
        return self._settings(parent(path))

    def conftests(self, path: str) -> list[str]:
        """The `conftest.py` files that pytest loads for this file, nearest first."""
        top = self.settings(path).folder
        files = (join(folder, "conftest.py") for folder in above(path) if is_within(folder, top))
        return [file for file in files if file in self.codebase.paths]

    def _find_project(self, folder: str) -> str:
        return next(filter(self._is_project, (folder, *above(folder))), "")

    def _is_project(self, folder: str) -> bool:
        def has(name: str) -> bool:
            return join(folder, name) in self.codebase.paths

        # Inside a package, `setup.py` is a module like any other.
        if has("pyproject.toml") or (has("setup.py") and not has("__init__.py")):
            return True
        beside_tests = any(join(folder, name) in self.folders for name in _TEST_FOLDERS)
        if has("requirements.txt") and beside_tests and not has("../__init__.py"):
            return True
        # An ini file among the tests configures them, but the project that they test is further up.
        among_tests = not _TEST_FOLDERS.isdisjoint(folder.split("/"))
        return not among_tests and (has("setup.cfg") or self._config(folder) is not None)

    def _find_settings(self, folder: str) -> Settings:
        given = flag_values(self.pytest_args, "-c", "--config-file")
        nearest = next(filter(None, map(self._config, (folder, *above(folder)))), None)
        source = join(self._project(folder), given[-1]) if given else nearest
        options, home = (self._options(source), parent(source)) if source else ({}, self._project(folder))
        return Settings(options or {}, source, home, self.pytest_args).with_overrides()

    def _find_config(self, folder: str) -> str | None:
        files = (join(folder, name) for name in CONFIG_NAMES)
        return next((file for file in files if self._options(file) is not None), None)

    def _read_options(self, path: str) -> Options | None:
        if path not in self.codebase.paths:
            return None
        try:
            return read_options(path, self.codebase.read(path))
        except Unreadable:
            return None
