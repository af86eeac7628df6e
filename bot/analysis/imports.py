"""Finds the modules that a file imports. It scans the text, which is many times faster than parsing it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

# Comments and strings are matched only to step over them. Closing marks are optional and repeats are
# bounded or possessive, so that broken source cannot make the scan quadratic. Repeated groups are atomic, as
# before Python 3.11.5 a possessive repeat of a plain one keeps what its last, failed round had matched.
_TOKEN = re.compile(
    r"""
    (?=[\#"'fip_]) (?:
      \#.*
    | \"\"\" (?>[^"\\]++ | \\[\s\S] | "(?!""))*+ (?:\"\"\")?
    | ''' (?>[^'\\]++ | \\[\s\S] | '(?!''))*+ (?:''')?
    | " (?>[^"\\\n]++ | \\[\s\S])*+ "?
    | ' (?>[^'\\\n]++ | \\[\s\S])*+ '?
    | (?: (?<![\w.]) from\b
          (?P<source> (?>[.\ \t] | \\\n)*+ (?:(?!import\b) [\w.]++)? (?>[\ \t] | \\\n)*+ ) )?
      \b import\b (?>[\ \t] | \\\n)*+
      (?P<names> \( (?>[^)\#]++ | \#.*)*+ | (?>[\w.,\ \t]++ | \\\n)*+ )
    | \b (?:import_module | importorskip | __import__) \( \s*+ (?:\w++ \s*+ = \s*+)?
      ["'] (?P<literal>[\w.]++) ["']
      (?: \s*+ , \s*+ (?:package \s*+ = \s*+)? ["'] (?P<package>[\w.]++) ["'] )?
    | \b pytest_plugins \b [^=\n]{0,100} = \s*+ (?P<plugins> [\[(] (?>[^\])\#]++ | \#.*)*+ | .* )
    )""",
    re.VERBOSE,
)
_STEP = re.compile(rf"{_TOKEN.pattern} | \w++ | [\s\S]", re.VERBOSE)
_IMPORT = re.compile(r"import(?![a-np-z])")
_WORD = re.compile(rf"{_IMPORT.pattern}|pytest_plugins")
# Skips code, comments and whole strings. It stops before a string that is not closed within the range.
_PASS = re.compile(
    r"""(?>
      [^\#"']++ | \#.*
    | \"\"\" (?>[^"\\]++ | \\[\s\S] | "(?!""))*+ \"\"\"
    | ''' (?>[^'\\]++ | \\[\s\S] | '(?!''))*+ '''
    | "(?!"") (?>[^"\\\n]++ | \\[\s\S])*+ "
    | '(?!'') (?>[^'\\\n]++ | \\[\s\S])*+ '
    )*+""",
    re.VERBOSE,
)
_PLAIN_LINES = re.compile(r"(?>(?:from [\w.]++ )?import [\w., ]++\n++)++")
_COMMENT_OR_CONTINUATION = re.compile(r"#.*|\\\n")
_QUOTED_NAME = re.compile(r"""["',] *([\w.]+)(?=["',])""")


class Import(NamedTuple):
    name: str
    # The number of leading dots.
    level: int = 0


def imports(content: bytes) -> set[Import]:
    """Every module that may be loaded: `from a.b import c` gives `a`, `a.b` and `a.b.c`."""
    return set().union(*map(loaded_by, import_texts(content)))


def import_texts(content: bytes) -> Iterator[str]:
    """Yields the text of each statement or call that loads a module. Equal texts are then parsed once."""
    text = content.decode("utf-8-sig", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    find = _WORD.search if "pytest_plugins" in text else _IMPORT.search
    at = 0
    # Only the lines that may hold one are looked at closely.
    while word := find(text, at):
        line = text.rfind("\n", at, word.start()) + 1
        while line > at and text.endswith("\\\n", at, line):
            line = text.rfind("\n", at, line - 1) + 1
        if line > at and (passed := _PASS.match(text, at, line)):
            at = passed.end()
        if plain := _PLAIN_LINES.match(text, at) if at == line else None:
            yield from filter(None, plain[0].split("\n"))
            at = plain.end()
            continue
        # Step token by token, as a search could run far ahead.
        while at < word.end():
            token = _STEP.match(text, at)
            if token and token.lastgroup:
                yield token[0]
            at = token.end() if token else word.end()


@lru_cache(maxsize=2**15)
def loaded_by(text: str) -> frozenset[Import]:
    return frozenset().union(*map(with_packages, _dotted_names(text)))


@lru_cache(maxsize=2**14)
def with_packages(dotted: str) -> frozenset[Import]:
    level = len(dotted) - len(dotted.lstrip("."))
    # The depth is limited, as the prefixes of an endless name would fill the memory.
    parts = dotted.strip(".").split(".")[:64]
    return frozenset(Import(name, level) for name in accumulate(parts, "{}.{}".format))


def _dotted_names(text: str) -> Iterator[str]:
    for token in _TOKEN.finditer(text):
        if token["names"] is not None:
            yield from _statement(token["source"] or "", token["names"])
        elif token["literal"]:
            yield _anchored(token["literal"], token["package"])
        elif token["plugins"]:
            yield from _QUOTED_NAME.findall(_COMMENT_OR_CONTINUATION.sub("", token["plugins"]))


def _statement(source: str, names: str) -> Iterator[str]:
    source = "".join(source.replace("\\", "").split())
    prefix = f"{source}." if source.strip(".") else source
    if source:
        yield source
    for alias in _COMMENT_OR_CONTINUATION.sub(" ", names).lstrip("(").split(","):
        if words := alias.split():
            yield prefix + words[0]


def _anchored(name: str, package: str | None) -> str:
    """`import_module("..b", "a.c")` loads `a.b`."""
    level = len(name) - len(name.lstrip("."))
    if not (level and package):
        return name
    return f"{package.rsplit('.', level - 1)[0]}.{name[level:]}"
