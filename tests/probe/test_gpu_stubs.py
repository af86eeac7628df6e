from bot.model import Status, Verdict
from tests.projects import outcomes

MODEL = """
    import importlib.util

    import transformer_engine.pytorch as te
    import triton
    from flash_attn.layers import attention
    from transformer_engine.common import recipe

    try:
        import flash_attn
    except ImportError:
        flash_attn = None

    try:
        from apex import fused
    except ImportError:
        fused = None

    FOUND = importlib.util.find_spec("transformer_engine") is not None
    RECIPE = recipe.Scaling(margin=0)
    SUPPORTED, REASON = te.check_support()

    class Block(te.Layer):
        pass

    @triton.jit
    def kernel(x: triton.language.constexpr):
        raise AssertionError("a kernel's body is not Python")

    @te.no_recompute()
    def double(x: te.Tensor | None):
        return 2 * x
"""

TESTS = """
    import importlib
    import pytest
    import model

    def test_on_cpu():
        importlib.reload(model.te)
        assert model.double(2) == 4
        assert not isinstance(1, model.te.Tensor)

    def test_fallbacks_are_taken():
        assert (model.flash_attn, model.fused, model.FOUND) == (None, None, False)

    def test_function():
        model.attention(1, 2)

    def test_base_class():
        model.Block()

    def test_kernel():
        model.kernel[4](1)

    def test_swallowed():
        with pytest.raises(Exception):
            model.attention(1, 2)

    def test_skips_itself():
        pytest.importorskip("cupy")
"""


def test_a_module_loads_without_its_gpu_packages_and_calls_into_them_need_a_gpu(repo):
    repo.write({"model.py": MODEL, "test_model.py": TESTS})
    report = repo.report("--counts", "1,2")
    assert {name: set(row.values()) for name, row in outcomes(report).items()} == {
        "test_on_cpu": {Status.PASSED},
        "test_fallbacks_are_taken": {Status.PASSED},
        "test_function": {Status.NEEDS_GPU},
        "test_base_class": {Status.NEEDS_GPU},
        "test_kernel": {Status.NEEDS_GPU},
        "test_swallowed": {Status.NEEDS_GPU},
        "test_skips_itself": {Status.SKIPPED},
    }
    assert (
        report.unchecked[0].why == "needs a GPU: it calls flash_attn.layers.attention, which is not installed"
    )


def test_the_packages_are_configurable_and_an_installed_one_is_used(repo):
    test = "import our_kernels, json\n\ndef test_it():\n    assert json.loads('1') == 1\n"
    repo.write({"test_it.py": test})
    assert repo.report("--counts", "1,2").verdict is Verdict.COULD_NOT_CHECK
    repo.write({".github/ranksweep.yml": "gpu_packages: [our_kernels, json]"})
    assert repo.report("--counts", "1,2").verdict is Verdict.PASSED
