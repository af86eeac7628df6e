"""Recognises the files that declare dependencies, and reads which versions of a package they ask for."""

import re

_DEPENDENCY_FILE = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|uv\.toml|pylock\.toml|\.python-version|[^/]*\.whl)$"
    r"|(^|/)(uv|poetry|pdm|pipfile)\.lock$"
    r"|(requirements|constraints|reqs|deps).*\.(txt|in)$",
    re.IGNORECASE,
)
# What follows a package's name: in a requirement, in Poetry's table, and in a lock file.
_VERSION = r""" *((?:[<>=~!]=|[<>@])[^"'#;\r\n\\]+)| = (\{.*|"\S+")|"\s+version = (\S+)"""


def is_dependency_file(path: str) -> bool:
    """Whether a change to this file could change the environment."""
    return bool(_DEPENDENCY_FILE.search(path))


def versions_asked(package: str, text: bytes) -> set[str]:
    pattern = rf"(?i)(?<![\w./-]){package}(?:\[[\w, -]*\])?(?:{_VERSION})"
    found = re.findall(pattern, text.decode(errors="replace"))
    return {"".join("".join(each).split()) for each in found}
