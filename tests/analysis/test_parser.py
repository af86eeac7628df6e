import ast
import sys

import pytest

from bot.analysis.parser import parse, parse_runnable

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 12), reason="little has to be rewritten")

# Newer syntax, and the older code that it is read as.
REWRITTEN = [
    ("type Pair = tuple[int, int]", "Pair = tuple[int, int]"),
    ("if x: type Pair[T] = tuple[T, T]", "if x: Pair = tuple[T, T]"),
    ("type A = int\nfor type in [1]: a = type or [b]", "A = int\nfor type in [1]: a = type or [b]"),
    ("async def first[T: list[int], *Ts](x: T): ...", "async def first(x: T): ..."),
    ("def größe[Ü: Literal[']'] = a[b[c[d[0]]]]](x): ...", "def größe(x): ..."),
    ("class A[\n    T,  # rows]\n\n](B):\n    def f[U](self): ...", "class A(B):\n    def f(self): ..."),
    ("class A[T]: 'def f[T](): ...'  # it's", "class A: 'def f[T](): ...'"),
    ("try: a\nexcept A, m[1, 2],: b, c", "try: a\nexcept A | m[1, 2]: b, c"),
    ("try: a\nexcept* A, B: b\nexcept* (C, D) as e: c", "try: a\nexcept* A | B: b\nexcept* (C, D) as e: c"),
    ('x = t"a{b!r}" if"t{" else Rt"{c}"', 'x = f"a{b!r}" if"t{" else rf"{c}"'),
    ('f(f"{{{row["a"]:{n}}}} {row["}"]}", "{")', """f(f"{{{row['a']:{n}}}} {row['}']}", '{')"""),
    ('x = f"\\N{DIGIT ONE}{a["b"]:#x}"', "x = f\"1{a['b']:#x}\""),
]
# Fields that no older f-string can hold.
OPAQUE = [
    r"""f'{"\n".join(rows)} {kept}'""",
    'f"{f"{f\'{a}\'}"} {kept}"',
    'f"{\n    a  # it\'s "}"\n} {kept}"',
    "rf'''{t'{a}'\n} {kept}'''",
]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("new", "old"), REWRITTEN)
def test_newer_syntax_is_read_with_every_line_in_its_place(new, old, ending):
    tree, is_exact = parse(f"{new}\nlast = 1\n".replace("\n", ending).encode())
    assert not is_exact
    assert tree.body.pop().lineno == new.count("\n") + 2
    assert ast.dump(tree) == ast.dump(ast.parse(old))


@pytest.mark.parametrize("string", OPAQUE)
def test_the_code_around_a_field_that_cannot_be_kept_is_read_in_place(string):
    source = f"call({string}, 'é', 6)"
    text, _, size = parse(source.encode())[0].body[0].value.args
    assert ast.get_source_segment(source, size) == "6"
    assert [node.id for node in ast.walk(text) if isinstance(node, ast.Name)] == ["_", "kept"]


def test_columns_hold_in_another_encoding():
    source = "# coding: latin-1\ndef f[Ü](size=6): ..."
    [size] = parse(source.encode("latin-1"))[0].body[0].args.defaults
    assert ast.get_source_segment(source, size) == "6"


@pytest.mark.parametrize("broken", [b"def broken(:", b"x = f'{a", b"def f[T(): ..."])
def test_a_real_error_is_given_with_its_own_line(broken):
    with pytest.raises(SyntaxError) as raised:
        parse(b"type A = int\n\n" + broken + b"\n")
    assert raised.value.lineno == 3


@pytest.mark.parametrize("source", [b"type A = int", b"def f(): break", b"def (", b"x = '\xff'"])
def test_only_what_this_python_could_import_is_runnable(source):
    assert parse_runnable(source) is None
