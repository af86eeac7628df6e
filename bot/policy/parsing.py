"""Parses a config, within limits on its size and nesting."""

import yaml
from pydantic import ValidationError

from bot.policy.errors import explain
from bot.policy.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, ConfigError
from bot.policy.schema import Policy
from bot.policy.values import plain_key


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
        raise ConfigError(f"{name}:{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    if root is None or not settings:
        return Policy()
    if not isinstance(settings, dict):
        raise ConfigError(f"{name}:{root.start_mark.line + 1}: expected `key: value` lines")
    _refuse_repeats(root, name)
    try:
        return Policy.model_validate(settings)
    except ValidationError as error:
        errors = explain(error, root)
        raise ConfigError("\n".join(f"{name}:{line}: {text}" for line, text in errors)) from None


def _refuse_blowup(content: bytes, name: str) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        place = f"{name}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.AliasEvent):
            raise ConfigError(f"{place}: aliases are not supported; quote a pattern that starts with `*`")
        if depth > MAX_CONFIG_DEPTH:
            raise ConfigError(f"{place}: nested more than {MAX_CONFIG_DEPTH} levels deep")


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
