"""A project's pytest settings, read without pytest."""

import configparser
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from bot.analysis.folders import basename

# In pytest's order: the first of a folder's files that holds settings wins.
CONFIG_NAMES = (
    "pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg",
)  # fmt: skip
_DEFAULTS = {
    "python_files": "test_*.py *_test.py",
    "python_classes": "Test",
    "python_functions": "test",
    "norecursedirs": "*.egg .* _darcs build CVS dist node_modules venv {arch}",
}

Options = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Settings:
    # Each option as the words of its value.
    options: Options
    # The file that they come from, if there is one.
    source: str | None = None
    # That file's folder, or else the project's. Paths in the settings start there.
    folder: str = ""
    # What follows `addopts` on pytest's command line.
    extra_arguments: tuple[str, ...] = ()

    def with_overrides(self) -> "Settings":
        pairs = (override.partition("=") for override in self.flag("-o", "--override-ini"))
        return replace(self, options={**self.options, **{name: _words(value) for name, _, value in pairs}})

    def flag(self, *spellings: str) -> list[str]:
        return flag_values((*self.options.get("addopts", ()), *self.extra_arguments), *spellings)

    def option(self, name: str) -> tuple[str, ...]:
        return self.options.get(name, tuple(_DEFAULTS.get(name, "").split()))

    def names_test_file(self, path: str) -> bool:
        return path.endswith(".py") and any(matches(path, glob) for glob in self.option("python_files"))

    def names_test_class(self, name: str) -> bool:
        return _has_prefix_or_matches(name, self.option("python_classes"))

    def names_test_function(self, name: str) -> bool:
        return _has_prefix_or_matches(name, self.option("python_functions"))


def read_options(path: str, content: bytes) -> Options | None:
    """Reads a config file. None if it has nothing for pytest; empty if it is broken, which pytest reports."""
    name = basename(path)
    try:
        text = content.decode("utf-8-sig")
        table = _toml_table(name, text) if name.endswith(".toml") else _ini_section(name, text)
    except (ValueError, RecursionError, configparser.Error):
        return {}
    if not isinstance(table, dict):
        return {} if name.lstrip(".").startswith("pytest.") else None
    return {key: _words(value) for key, value in table.items()}


def flag_values(arguments: Sequence[str], *spellings: str) -> list[str]:
    """The values of `--flag value`, `--flag=value`, `-f value` and `-fvalue`."""
    values: list[str] = []
    for index, argument in enumerate(arguments):
        for flag in spellings:
            attached = f"{flag}=" if flag.startswith("--") else flag
            if argument == flag:
                values += arguments[index + 1 : index + 2]
            elif argument.startswith(attached):
                values.append(argument.removeprefix(attached))
    return values


def matches(path: str, glob: str) -> bool:
    """Tests a `python_files` or `norecursedirs` pattern: to the name or, with a slash, to the path's end."""
    return fnmatchcase(f"/{path}", f"*/{glob}") if "/" in glob else fnmatchcase(basename(path), glob)


def _has_prefix_or_matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name.startswith(pattern) or fnmatchcase(name, pattern) for pattern in patterns)


def _toml_table(name: str, text: str) -> object:
    document = tomllib.loads(text)
    if name != "pyproject.toml" and "pytest" in document:
        return document["pytest"]
    tool = document.get("tool")
    table = tool.get("pytest") if isinstance(tool, dict) else None
    if not isinstance(table, dict):
        return None
    return {key: value for key, value in table.items() if key != "ini_options"} or table.get("ini_options")


def _ini_section(name: str, text: str) -> object:
    # pytest knows no [DEFAULT] section and no % substitution.
    parser = configparser.RawConfigParser(default_section="", strict=False)
    parser.read_string(text)
    section = "tool:pytest" if name.endswith(".cfg") else "pytest"
    return dict(parser[section]) if parser.has_section(section) else None


def _words(value: object) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(map(str, value))
    try:
        return tuple(shlex.split(str(value)))
    except ValueError:
        # Prose, such as a marker's description, has apostrophes.
        return tuple(str(value).split())
