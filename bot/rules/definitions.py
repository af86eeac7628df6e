"""Where functions of some name are defined, by a scan of the text. It spares parsing the files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from bot.analysis.codebase import Codebase

_DEF = re.compile(rb"def ([\w\x80-\xff]+)")


class Definitions:
    def __init__(self, codebase: Codebase) -> None:
        self._sources = codebase.sources
        self._files: dict[bytes, list[str]] = defaultdict(list)
        for path, content in self._sources.items():
            for name in {*_DEF.findall(content)}:
                self._files[name].append(path)
        self._texts = cache(self._cut_out)

    def files(self, name: str) -> Sequence[str]:
        return self._files.get(name.encode(), ())

    def spelling(self, name: str, words: Sequence[str]) -> list[str]:
        """The files in which the text from such a `def` to the next one as far in holds all the words."""
        texts = self._texts(name)
        for word in map(str.encode, words):
            texts = [(path, text) for path, text in texts if word in text]
        return list(dict.fromkeys(path for path, _ in texts))

    def _cut_out(self, name: str) -> list[tuple[str, bytes]]:
        opening, texts = re.compile(rb"def %s(?![\w\x80-\xff])" % re.escape(name.encode())), []
        for path in self.files(name):
            content = self._sources[path]
            for found in opening.finditer(content):
                start = found.start()
                end = content.find(
                    b"\n" + content[content.rfind(b"\n", 0, start) + 1 : start] + b"def ", start
                )
                texts.append((path, content[start : end if end > 0 else None]))
        return texts
