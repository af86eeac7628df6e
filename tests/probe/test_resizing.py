import ast

import pytest

from bot.probe.ranks.resizing import resized


@pytest.mark.parametrize(
    ("source", "is_size"),
    [
        ("N = int(os.environ.get('WORLD_SIZE', 2))", True),
        ("N = int(os.getenv('NUM_GPUS', '2'))", True),
        ("N = config.get('epochs', 2)", False),
    ],
)
def test_the_default_of_a_size_is_a_literal_size(source, is_size):
    assert ast.unparse(resized(ast.parse(source), 2, 4, False)) == source.replace(
        "2", "4" if is_size else "2"
    )
