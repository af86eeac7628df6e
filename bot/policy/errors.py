"""Explains what is wrong with a config: which key, on which line."""

import difflib
from collections.abc import Iterator

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bot.policy.schema import Downstream, Gpu, Policy, Pool, Section
from bot.policy.values import plain_key

_SECTIONS: dict[str, type[Section]] = {"": Policy, "gpu": Gpu, "gpu.pools": Pool, "downstream": Downstream}


def explain(invalid: ValidationError, root: yaml.Node) -> list[tuple[int, str]]:
    """Lists the first error of each key, with its line."""
    first_of_each = {_setting(error)[0]: error for error in reversed(invalid.errors())}
    return sorted(_explain(error, root) for error in first_of_each.values())


def _setting(error: ErrorDetails) -> tuple[str, type[Section]]:
    """Returns the dotted key that an error is about, and the section that holds it."""
    keys = [step for step in error["loc"] if isinstance(step, str)]
    depth = max(depth for depth in range(len(keys)) if ".".join(keys[:depth]) in _SECTIONS)
    return ".".join(keys[: depth + 1]), _SECTIONS[".".join(keys[:depth])]


def _explain(error: ErrorDetails, root: yaml.Node) -> tuple[int, str]:
    key, section = _setting(error)
    line = max(_lines_along(root, error["loc"]))
    if error["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(str(error["loc"][-1]), section.model_fields, n=1, cutoff=0.5)
        hint = (
            f"did you mean `{nearest[0]}`?" if nearest else f"the keys are {', '.join(section.model_fields)}"
        )
        return line, f"unknown key `{key}`; {hint}"
    if error["type"] == "missing":
        return line, f"`{key}` is required"
    problem = {
        "tuple_type": "expected a list",
        "dict_type": "expected `NAME: value` lines",
        "model_type": "expected `key: value` lines",
        "string_type": "expected text",
        "too_short": "expected at least one",
        "float_parsing": "expected a number of seconds",
        "int_parsing": "expected a whole number",
        "string_pattern_mismatch": "holds a character that is not allowed",
    }.get(error["type"], error["msg"].replace("Input should be", "expected").removeprefix("Value error, "))
    found = f" (found {str(error['input'])[:60]!r})" if isinstance(error["input"], str) else ""
    return line, f"`{key}`: {problem}{found}"


def _lines_along(node: yaml.Node, path: tuple[int | str, ...]) -> Iterator[int]:
    yield node.start_mark.line + 1
    if not path or isinstance(node, yaml.ScalarNode):
        return
    if isinstance(node, yaml.SequenceNode):
        if isinstance(path[0], int):
            yield from _lines_along(node.value[path[0]], path[1:])
        return
    for key, value in node.value:
        if path[0] in (key.value, plain_key(key.value)):
            yield key.start_mark.line + 1
            if path[1:]:
                yield from _lines_along(value, path[1:])
