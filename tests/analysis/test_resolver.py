import ast

import pytest

from bot.analysis.resolver import ClassRef, Resolver

PACKAGE = {
    "pkg/__init__.py": "from .exports import *\n",
    "pkg/exports.py": "from .sizes import BATCH as SIZE, Base\n",
    "pkg/sizes.py": "BATCH = 6\nROWS, COLUMNS = shape()\nclass Base:\n    class Inner: ...\n",
    "loop.py": "from a import *\nfrom loop.x import x\n",
}


@pytest.mark.parametrize(
    ("statement", "name", "found"),
    [
        ("from pkg import SIZE", "SIZE", ["6"]),
        ("import pkg.sizes", "pkg.sizes.BATCH", ["6"]),
        ("import pkg.sizes as s", "s.ROWS", ["ROWS"]),
        ("from pkg import *", "SIZE", ["6"]),
        ("try: from pkg import SIZE\nexcept ImportError: SIZE = 8", "SIZE", ["6", "8"]),
        ("from loop import *", "absent", []),
        ("import numpy", "numpy.ones", []),
    ],
)
def test_a_name_is_followed_through_imports(tree, statement, name, found):
    definitions = Resolver(tree({**PACKAGE, "a.py": statement})).resolve("a.py", tuple(name.split(".")))
    assert [ast.unparse(definition.node) for definition, _ in definitions] == found


@pytest.mark.parametrize(
    ("base", "external", "names"),
    [
        ("pkg.Base[int]", (), ["A", "Base"]),
        ("pkg.sizes.Base", (), ["A", "Base"]),
        ("pkg.Base.Inner", (), ["A"]),
        ("pkg.Base", ("pkg",), ["A"]),
    ],
)
def test_a_class_has_the_ancestors_that_the_project_defines(tree, base, external, names):
    codebase = tree({**PACKAGE, "a.py": f"import pkg\nclass A({base}): ..."})
    ancestry = Resolver(codebase, external).ancestry(ClassRef("a.py", codebase.tree("a.py").body[1]))
    assert [each.node.name for each in ancestry] == names
