"""Finds the `/ranksweep` commands in a comment. Those in quotes, lists and code do not count."""

from collections.abc import Iterator
from itertools import islice

from markdown_it import MarkdownIt
from markdown_it.token import Token

from bot.model import Frozen

COMMAND_PREFIX = "/ranksweep"
# Anyone can write a comment, and it is parsed before the delivery is acknowledged.
MAX_CHARS = 4000
MAX_COMMANDS = 5
MAX_WORD_CHARS = 100

_MARKDOWN = MarkdownIt("commonmark")


class SlashCommand(Frozen):
    """A command as typed, in lower case. Its name may be unknown."""

    name: str
    argument: str = ""


def find_commands(comment: str) -> tuple[SlashCommand, ...]:
    text = comment if len(comment) <= MAX_CHARS else comment[:MAX_CHARS].rpartition("\n")[0]
    text = text.removeprefix("\ufeff").lower()
    if COMMAND_PREFIX not in text:
        return ()
    lines = (line.split() for line in _plain_lines(text))
    commands = (_command(*words[1:]) for words in lines if words[:1] == [COMMAND_PREFIX])
    return tuple(islice(dict.fromkeys(commands), MAX_COMMANDS))


def _command(name: str = "help", *rest: str) -> SlashCommand:
    return SlashCommand(name=name[:MAX_WORD_CHARS], argument=" ".join(rest)[:MAX_WORD_CHARS])


def _plain_lines(text: str) -> Iterator[str]:
    """The lines outside quotes, lists, code blocks and HTML."""
    for block in _MARKDOWN.parse(text):
        if block.type == "inline" and block.level == 1:
            yield from "".join(map(_as_text, block.children or ())).split("\n")


def _as_text(token: Token) -> str:
    if token.type in ("softbreak", "hardbreak"):
        return "\n"
    # A commit hash may be in backticks. A command in backticks is only being mentioned.
    if token.type == "text" or (token.type == "code_inline" and COMMAND_PREFIX not in token.content):
        return token.content
    return token.markup or "<>"
