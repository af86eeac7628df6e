"""The nodes of the call graph."""

from collections.abc import Iterable, Iterator
from enum import IntEnum, auto
from typing import NamedTuple

from bot.selection.reach.parts import ON_IMPORT


class Kind(IntEnum):
    # A part of a file; and a dotted name, as it is read at the top of that file.
    PART = auto()
    NAME = auto()
    # The annotations of a part's parameters and results.
    SIGNATURE = auto()
    # A module as a value, of which anything may be used; and a file that is run.
    MODULE = auto()
    PROGRAM = auto()
    # With no file: a string; and the name of any attribute, fixture, or definition at the top of a file.
    STRING = auto()
    ATTRIBUTE = auto()
    FIXTURE = auto()
    DEFINITION = auto()
    FACT = auto()


class Node(NamedTuple):
    kind: Kind
    path: str = ""
    name: str = ""


# The target is reached by whatever also reaches the second node, if there is one.
Edge = tuple[Node, Node | None]

UNKNOWN = Node(Kind.FACT, name="loads a file that cannot be read")
LOOKS_UP_NAMES = Node(Kind.FACT, name="gets a module's attribute by two strings")
READS_ANNOTATIONS = Node(Kind.FACT, name="checks or builds values by their annotations")
LISTS_SUBCLASSES = Node(Kind.ATTRIBUTE, name="__subclasses__")


def part(path: str, name: str = ON_IMPORT) -> Node:
    return Node(Kind.PART, path, name)


def always(targets: Iterable[Node]) -> Iterator[Edge]:
    return ((each, None) for each in targets)
