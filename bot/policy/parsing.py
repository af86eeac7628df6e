"""Parses a config, within limits on its size and nesting, and says which key on which line is wrong."""

import difflib
from collections.abc import Iterator

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bot.policy import MAX_CONFIG_BYTES, ConfigError, Downstream, Policy
from bot.policy.fields import Section, plain_key
from bot.policy.gpu import Automatic, Container, Gpu, Pool, Runner
from bot.policy.scripts import Script
from bot.policy.service import Schedule

_MAX_DEPTH = 8
_QUOTE_STARS = "quote a pattern that starts with `*`"
_SECTIONS: dict[str, type[Section]] = {
    "": Policy,
    "gpu": Gpu,
    "gpu.auto": Automatic,
    "gpu.pools": Pool,
    "gpu.pools.container": Container,
    "runner": Runner,
    "runner.container": Container,
    "downstream": Downstream,
    "scripts": Script,
    "schedule": Schedule,
}


def parse(content: bytes, name: str) -> Policy:
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{name}: larger than {MAX_CONFIG_BYTES // 1024} KiB")
    try:
        _refuse_blowup(content, name)
        # The base loader leaves every value as it was typed: `FLAG: TRUE` must reach a test as TRUE.
        root = yaml.compose(content, yaml.BaseLoader)
        settings = yaml.load(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{name}:{line}: not valid YAML: {_syntax_error(error)}") from None
    except yaml.YAMLError as error:
        said = str(error).splitlines()[0]
        raise ConfigError(f"{name}: not valid YAML: save it as UTF-8 text ({said})") from None
    if root is None or not settings:
        return Policy()
    if not isinstance(settings, dict):
        raise ConfigError(f"{name}:{root.start_mark.line + 1}: expected `key: value` lines")
    _refuse_repeats(root, name)
    try:
        return Policy.model_validate(settings)
    except ValidationError as error:
        first_of_each_key = {_setting(each)[0]: each for each in reversed(error.errors())}
        errors = sorted(_explain(each, root) for each in first_of_each_key.values())
        raise ConfigError("\n".join(f"{name}:{line}: {text}" for line, text in errors)) from None


def _syntax_error(error: yaml.MarkedYAMLError) -> str:
    if error.context == "while scanning an alias":
        return _QUOTE_STARS
    if "'\\t'" in str(error.problem):
        return "use spaces in place of tabs"
    return f"{error.context} {error.problem}" if str(error.problem).startswith("but ") else str(error.problem)


def _refuse_blowup(content: bytes, name: str) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        place = f"{name}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.AliasEvent):
            raise ConfigError(f"{place}: aliases are not supported; {_QUOTE_STARS}")
        if depth > _MAX_DEPTH:
            raise ConfigError(f"{place}: nested more than {_MAX_DEPTH} levels deep")


def _refuse_repeats(node: yaml.Node, name: str, fold_case: bool = True) -> None:
    """Refuses a key that is set twice. A YAML loader would silently keep the last."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        _refuse_repeats(item, name)
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        text = plain_key(key.value) if fold_case else key.value
        if text in seen:
            raise ConfigError(f"{name}:{key.start_mark.line + 1}: `{key.value}` is set twice")
        seen.add(text)
        _refuse_repeats(value, name, fold_case=text != "env")


def _setting(error: ErrorDetails) -> tuple[str, type[Section]]:
    """Returns the dotted key that an error is about, and the section that holds it."""
    keys = [step for step in error["loc"] if isinstance(step, str)]
    depth = max(depth for depth in range(len(keys)) if ".".join(keys[:depth]) in _SECTIONS)
    return ".".join(keys[: depth + 1]), _SECTIONS[".".join(keys[:depth])]


def _explain(error: ErrorDetails, root: yaml.Node) -> tuple[int, str]:
    key, section = _setting(error)
    line = max(_lines_along(root, error["loc"]))
    if error["type"] == "extra_forbidden":
        return line, f"unknown key `{key}`; {_meant(str(error['loc'][-1]), section)}"
    if error["type"] == "missing":
        return line, f"`{key}` is required"
    problem = {
        "tuple_type": "expected a list, with `- ` before each entry",
        "dict_type": "expected `NAME: value` lines",
        "model_type": "expected `key: value` lines",
        "string_type": "expected text",
        "too_short": "expected at least one",
        "float_parsing": "expected a number of seconds",
        "int_parsing": "expected a whole number",
        "string_pattern_mismatch": "holds a character that is not allowed",
    }.get(error["type"], error["msg"].replace("Input should be", "expected").removeprefix("Value error, "))
    problem += f"; {_keys(_SECTIONS[key])}" if error["type"] == "model_type" and key in _SECTIONS else ""
    found = f" (found {str(error['input'])[:60]!r})" if isinstance(error["input"], str) else ""
    return line, f"`{key}`: {problem}{found}"


def _meant(typed: str, section: type[Section]) -> str:
    """A key at the wrong depth comes before a similar name: `label` is not meant as `skip_label`."""
    close = difflib.get_close_matches(typed, section.model_fields, n=1, cutoff=0.8)
    homes = [name for name, each in _SECTIONS.items() if typed in each.model_fields]
    if homes and not close:
        return f"did you mean `{typed}` {f'under `{homes[0]}`' if homes[0] else 'at the top level'}?"
    nearest = difflib.get_close_matches(typed, section.model_fields, n=1, cutoff=0.5)
    return f"did you mean `{nearest[0]}`?" if nearest else _keys(section)


def _keys(section: type[Section]) -> str:
    return f"the keys are {', '.join(section.model_fields)}"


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
