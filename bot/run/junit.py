"""Reads JUnit XML as pytest, Bazel, GoogleTest and CTest write it. A pull request's code wrote the files."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from bot.model import Status

MAX_BYTES = 32 * 2**20
MAX_CASES = 20_000
MAX_NAME_CHARS = 400
MAX_DETAIL_CHARS = 4000
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed"}
# A case may be reported twice, by shards or retries.
_WORST_LAST = (Status.SKIPPED, Status.PASSED, Status.FAILED)


class BadXml(Exception):
    """The message says what is wrong."""


@dataclass(frozen=True)
class JUnitCase:
    status: Status
    # The failure's message, or the reason for the skip.
    why: str = ""
    detail: str = ""


def read_cases(files: Iterable[Path]) -> dict[str, JUnitCase]:
    cases: dict[str, JUnitCase] = {}
    room = MAX_BYTES
    for file in files:
        try:
            with file.open("rb") as stream:
                content = stream.read(room + 1)
            if (room := room - len(content)) < 0:
                raise BadXml(f"its JUnit XML is larger than {MAX_BYTES >> 20} MiB")
            root = _parse(content)
        except (OSError, expat.ExpatError, ValueError, LookupError) as error:
            raise BadXml(f"{file.name} is not JUnit XML: {error}") from None
        for name, case in _cases(root):
            cases[name] = max(cases.get(name, case), case, key=lambda each: _WORST_LAST.index(each.status))
            if len(cases) > MAX_CASES:
                raise BadXml(f"its JUnit XML holds more than {MAX_CASES} cases")
    return cases


def _parse(content: bytes) -> Element:
    def refuse(*declaration: object) -> None:
        raise ValueError("it has a DOCTYPE, which could declare entities")

    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(content.removeprefix(codecs.BOM_UTF8).lstrip(), True)
    return builder.close()


def _cases(root: Element) -> Iterator[tuple[str, JUnitCase]]:
    for element in root.iter("testcase"):
        # CTest repeats the name as the class.
        parts = dict.fromkeys(filter(None, [element.get("classname"), element.get("name")]))
        yield ".".join(parts)[:MAX_NAME_CHARS] or "unnamed", _case(element)


def _case(element: Element) -> JUnitCase:
    marks = {element.get("status", "").lower(), element.get("result", "").lower()}
    failure = next((child for child in element if child.tag in ("failure", "error")), None)
    if failure is not None or marks & {"fail", "failed"}:
        message, text = ("", "") if failure is None else (failure.get("message", ""), failure.text or "")
        detail = (text.strip() or element.findtext("system-out", "").strip())[-MAX_DETAIL_CHARS:]
        return JUnitCase(Status.FAILED, _line(message or detail.rpartition("\n")[2]) or "it failed", detail)
    skipped = element.find("skipped")
    if skipped is not None or marks & _NOT_RUN:
        reason = "" if skipped is None else _line(skipped.get("message") or skipped.text or "")
        return JUnitCase(Status.SKIPPED, reason)
    return JUnitCase(Status.PASSED)


def _line(text: str) -> str:
    return " ".join(text.split())[:300]
