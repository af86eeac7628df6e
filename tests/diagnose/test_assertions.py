import pytest

from bot.diagnose.assertions import has_assertion
from bot.model import Location


@pytest.mark.parametrize(
    ("line", "is_of_values"),
    [
        ("assert y.shape == x.shape and y.dtype == x.dtype", False),
        ("assert tuple(y.shape)[0] == 8", False),
        ("assert not y.isnan().any()", False),
        ("assert np.all(np.isfinite(y))", False),
        ("self.assertEqual(y.shape, (8, 8))", False),
        ("chex.assert_shape(y, (8,))", False),
        ("assert y.size(0) == 8 and y.numel() == x.numel()", False),
        ("assert torch.isfinite(y).all().item() and not y.isinf().any()", False),
        ("assert weight.grad is not None", False),
        ("self.assertIsNotNone(y)", False),
        ("assert total == x.numel()", True),
        ("assert group.size() == 2", True),
        ("assert y.shape == x.shape and y.sum() == 8", True),
        ("assert torch.equal(torch.ones(x.shape), y)", True),
        ("self.assertEqual(y.sum(), 8)", True),
        ("assert mesh.shape['data'] == 4", True),
        ("assert y.addressable_shards[0].data.shape == (2,)", True),
        ("check_result(y.shape)", True),
    ],
)
def test_an_assertion_about_an_array_s_form_says_nothing_of_its_values(tree, line, is_of_values):
    head, test = tree({"test_it.py": f"def test_it():\n    {line}"}), Location("test_it.py", 1)
    assert has_assertion(head, test, of_values=False)
    assert has_assertion(head, test, of_values=True) is is_of_values


@pytest.mark.parametrize(
    ("line", "asserts"),
    [
        ("checkpoint(layer, x)", False),
        ("y = expected_loss(x)", False),
        ("subprocess.run(line, check=False)", False),
        ("if alone: raise unittest.SkipTest('one device')", False),
        ("subprocess.run(line, check=True)", True),
        ("self.checkShards(y)", True),
        ("torch.autograd.gradcheck(layer, x)", True),
        ("if y != 2: raise ValueError", True),
    ],
)
def test_what_only_looks_like_an_assertion_is_none(tree, line, asserts):
    head = tree({"test_it.py": f"def test_it():\n    {line}"})
    assert has_assertion(head, Location("test_it.py", 1), of_values=False) is asserts
