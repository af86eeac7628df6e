"""Reads the fields of an `EditContext` from a finding's text."""

import re
from typing import Any


def facts(text: str) -> dict[str, Any]:
    axis, shape = re.search(r"\baxis (\d+) has size", text), re.search(r"\bshape [(\[]([\d, ]+)[)\]]", text)
    return {
        "axis": int(axis[1]) if axis else None,
        "about_mesh": any(words in text for words in ("mesh", "devices do not fit", "WORLD_SIZE")),
        "shape": tuple(map(int, re.findall(r"\d+", shape[1]))) if shape else (),
        "by_global_rank": "global rank" in text,
    }
