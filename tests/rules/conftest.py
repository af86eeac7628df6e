import textwrap
from pathlib import Path

import pytest

from bot.analysis.codebase import Codebase
from bot.rules import suspect

IMPORTS = """\
import dataclasses, functools, itertools, math, os, unittest
import chex, jax, jax.numpy as jnp, numpy as np, pytest, torch, torch.distributed as dist
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
"""


class Sources(Codebase):
    """Files held in memory, each after the usual imports."""

    def __init__(self, files):
        super().__init__(Path(__file__).with_name("nowhere"))
        self.files = {path: IMPORTS + textwrap.dedent(text) for path, text in files.items()}
        self.paths = frozenset(files)

    def read(self, path):
        return self.files[path].encode()

    def evidence(self, counts=(1, 2, 4, 8)):
        found, unchecked = suspect(self, None, dict.fromkeys(self.paths), counts)
        assert unchecked == []
        return found

    def suspected(self):
        return [(one.location.path, one.location.line) for one in self.evidence()]

    def marked(self):
        """The lines that end in `# here`."""
        return [
            (path, number)
            for path, text in sorted(self.files.items())
            for number, line in enumerate(text.splitlines(), 1)
            if line.endswith("# here")
        ]


@pytest.fixture
def sources():
    return lambda text, path="module.py", **others: Sources(
        {path: text, **{f"{name}.py": other for name, other in others.items()}}
    )


@pytest.fixture
def code_with(sources):
    """One file, whose text `start` goes on with these pieces of a body, `depth` levels in."""

    def code(start, *body, depth=1, end=""):
        lines = "".join(textwrap.indent(f"{each}\n", "    " * depth) for each in body)
        return sources(start + lines + end)

    return code
