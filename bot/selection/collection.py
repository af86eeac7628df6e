"""Which test files pytest would collect, and why it would pass one over."""

import ast
from fnmatch import fnmatchcase
from functools import cache

from bot.analysis.folders import above, is_within, join, parent
from bot.analysis.projects import Projects
from bot.analysis.pytest_settings import matches
from bot.policy.patterns import matcher


class Collection:
    def __init__(self, projects: Projects) -> None:
        self._projects = projects
        self.test_files = projects.test_files
        self._conftest_list = cache(self._read_conftest_list)
        self._rule_against = cache(self._find_rule_against)
        self._test_paths = cache(self._expand_test_paths)

    def why_ignored(self, path: str, named_folder: str | None = None) -> str | None:
        """Says why pytest, started in the project or on `named_folder`, skips a test file. None if not."""
        settings, project = self._projects.settings(path), self._projects.project(path)
        starts = frozenset({project})
        if named_folder is not None and is_within(named_folder, project):
            starts = frozenset({named_folder})
        elif settings.source and settings.folder == project:
            starts = self._test_paths(project, settings.option("testpaths")) or starts
        walk = [path, *above(path)]
        start = next((index for index, place in enumerate(walk) if place in starts), None)
        if start is None:
            return f"it is outside `testpaths` in {settings.source}"
        # No rule applies to the place where pytest is told to start.
        reasons = (self._rule_against(place, parent(path), place != path) for place in walk[:start])
        return next(filter(None, reasons), None)

    def _find_rule_against(self, place: str, home: str, is_folder: bool) -> str | None:
        """Finds the setting that hides a file or folder from the tests in the folder `home`."""
        settings, project = self._projects.settings(f"{home}/"), self._projects.project(f"{home}/")
        if is_folder and any(matches(place, glob) for glob in settings.option("norecursedirs")):
            return f"`norecursedirs` keeps pytest out of {place}"
        # These are relative to where pytest starts, which their author took to be beside the config.
        for origin in {project, settings.folder}:
            if any(join(origin, ignored) == place for ignored in settings.flag("--ignore")):
                return "pytest is told to `--ignore` it"
            if any(fnmatchcase(place, join(origin, glob)) for glob in settings.flag("--ignore-glob")):
                return "it matches pytest's `--ignore-glob`"
        conftests = self._projects.conftests(place)
        for variable, test in (("collect_ignore", str.__eq__), ("collect_ignore_glob", fnmatchcase)):
            # Only the nearest conftest that sets the variable counts.
            source = next((c for c in conftests if self._conftest_list(c, variable) is not None), None)
            if source and any(test(place, entry) for entry in self._conftest_list(source, variable) or ()):
                return f"it is in `{variable}` of {source}"
        return None

    def _expand_test_paths(self, project: str, patterns: tuple[str, ...]) -> frozenset[str]:
        """The files and folders that `testpaths` names. When there are none, pytest searches everywhere."""
        places = self._projects.folders | self._projects.codebase.paths
        found = {join(project, pattern) for pattern in patterns} & places
        globs = [f"/{join('', pattern)}" for pattern in patterns if not set("*?[").isdisjoint(pattern)]
        try:
            is_matched = matcher(globs)
        except ValueError:
            return frozenset(found)

        def is_named(place: str) -> bool:
            return is_within(place, project) and is_matched(place.removeprefix(project).lstrip("/"))

        # A pattern also matches what lies below a match.
        below = set(filter(is_named, places)) if globs else set()
        return frozenset(found | {place for place in below if parent(place) not in below})

    def _read_conftest_list(self, conftest: str, variable: str) -> list[str] | None:
        """Reads a literal list of paths in a conftest. Conditional entries are left out, as they may run."""
        codebase = self._projects.codebase
        if variable.encode() not in codebase.read_or_empty(conftest):
            return None
        entries = None
        for statement in codebase.tree_or_empty(conftest).body:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    entries = _strings(value) if name == variable else entries
                case ast.AugAssign(ast.Name(name), ast.Add(), value) if name == variable:
                    entries = [*(entries or ()), *_strings(value)]
        return None if entries is None else [join(parent(conftest), entry) for entry in entries]


def _strings(node: ast.expr | None) -> list[str]:
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
