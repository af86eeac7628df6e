import ast
import sys

import pytest

from bot.analysis.syntax import parse

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 12), reason="nothing has to be rewritten")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("type Pair = tuple[int, int]", "Pair = tuple[int, int]"),
        ("if x:\n    type Pair[T] = tuple[T, T]", "if x:\n    Pair = tuple[T, T]"),
        ("async def first[T: list[int], *Ts](x: T): ...", "async def first(x: T): ..."),
        ("class A[\n    T,  # rows\n](B):\n    def f[U](self): ...", "class A(B):\n    def f(self): ..."),
        ("class A[T]: 'def f[T](): ...'", "class A: 'def f[T](): ...'"),
        (r"""text = f'rows:\n{"\n".join(rows)}'""", r"""text = f'rows:\n{" n".join(rows)}'"""),
        (
            'print(f"{{{row["a"]:{n}}}} and {row["b"]}", "{")',
            "print(f\"{{{row['a']:{n}}}} and {row['b']}\", '{')",
        ),
    ],
)
def test_newer_syntax_is_read_with_every_line_in_its_place(new, old, ending):
    tree, is_rewritten = parse(f"{new}\nlast = 1\n".replace("\n", ending).encode(), "a.py")
    assert is_rewritten
    assert tree.body.pop().lineno == new.count("\n") + 2
    assert ast.dump(tree) == ast.dump(ast.parse(old))


def test_a_real_error_is_given_with_its_own_line():
    with pytest.raises(SyntaxError) as raised:
        parse(b"type A = int\n\ndef broken(:\n", "a.py")
    assert raised.value.lineno == 3
