import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.analysis.imports import imports


def names(source):
    return {"." * level + name for name, level in imports(source.encode())}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import a.b as c, d", "a a.b d"),
        ("from a.b import c as x, d", "a a.b a.b.c a.b.d"),
        ("from a import (\n  b,  # not (c)\n  d,\n)", "a a.b a.d"),
        ("from a \\\n import b, \\\n c", "a a.b a.c"),
        ("from a import *", "a"),
        ("from . import a", ". .a"),
        ("from..a import(b)", "..a ..a.b"),
        ("def f():\n    if x: import a; import b", "a b"),
        ("raise x from y\nimport a", "a"),
        ("import größe", "größe"),
        ("\ufeffimport a\r\nfrom b import \\\r\n c\r\n", "a b b.c"),
        ("type T[X] = int\nx = f'{y['k']}'\nimport a\n?? ", "a"),
        ("importlib.import_module('a.b')", "a a.b"),
        ("import_module('.b', __package__)", ".b"),
        ("import_module('..c', package='a.b')", "a a.c"),
        ("pytest.importorskip(\n  'a', '1.2')", "a"),
        ("pytest_plugins = [\n  'a.b',  # 'c'\n  \"d\",\n]", "a a.b d"),
        ("pytest_plugins: str = 'a,b'", "a b"),
    ],
)
def test_an_import_is_found_with_its_packages(source, expected):
    assert names(source) == set(expected.split())


@pytest.mark.parametrize(
    "source",
    ["# import a", '"""\nimport a\n"""', "x = 'it\\'s import a'", "reimport = important", "import_module(a)"],
)
def test_text_that_only_looks_like_an_import_is_not_one(source):
    assert names(source) == set()


@given(st.lists(st.text("'\"\\#\n import(a)", max_size=20), max_size=5))
def test_no_string_or_comment_hides_or_adds_an_import(texts):
    noise = "".join(f"x = {text!r}  # {text.replace(chr(10), '')}\n" for text in texts)
    assert names(f"import first\n{noise}import last\n") == {"first", "last"}
