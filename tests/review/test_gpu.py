"""`check --gpu`, on pretended GPUs and where nvidia-smi lists cards that no framework can use."""

import pytest

from tests.conftest import Repo
from tests.projects import COUNT, failing_above, outcomes
from tests.run.tools import nvidia_smi

SKIPS = """
    import pytest

    def test_plain():
        pass

    def test_left_out():
        pass

    @pytest.mark.skip(reason="requires 2 GPUs")
    def test_kernel():
        pass

    @pytest.mark.skip(reason="the barracuda data set is gone")
    def test_other():
        pass
"""
# As much of a CUDA build of PyTorch as the probe asks about.
CUDA_BUILD = """
    import os
    from types import SimpleNamespace

    started = []
    version = SimpleNamespace(cuda="13.0", hip=None)
    cuda = SimpleNamespace(
        is_initialized=lambda: bool(started),
        is_available=lambda: not started.append(True),
        device_count=lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")),
    )
"""


@pytest.fixture(scope="module")
def pretended(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("pretended") / "repo")
    repo.commit({"devices.py": COUNT, "old/test_old.py": SKIPS})
    repo.write({"test_it.py": failing_above(2)})
    ids = repo.root.parent / "ids"
    names = ["test_plain", "test_kernel", "test_other", "test_gone"]
    ids.write_bytes("\r\n\r\n".join(f"old/test_old.py::{name}" for name in names).encode("utf-8-sig"))
    also = ["--also", f"@{ids}", "--also", "gone.py::test_it", "--also", "test_it.py::test_renamed"]
    return repo.report("--gpu", *also, RANKSWEEP_SIMULATED_GPUS="4")


def test_pretended_gpus_are_called_simulated(pretended):
    assert (pretended.platform, pretended.devices, pretended.counts) == ("simulated", 4, (1, 2, 4))


def test_a_finding_is_shown_again_with_the_flag(pretended):
    (found,) = pretended.findings
    assert (found.level, found.failing_counts) == ("error", (4,))
    assert found.command == "ranksweep check test_it.py::test_it --counts 1,4 --gpu"


def test_a_count_above_the_runners_is_never_passed(pretended):
    assert outcomes(pretended)["test_plain"] == {1: "passed", 2: "passed", 4: "passed", 8: "not-run"}
    first = pretended.unchecked[0]
    assert (first.what, first.why, first.gap) == (
        "the tests on 8 devices",
        "the runner has only 4 GPUs",
        True,
    )


def test_also_adds_only_what_it_names(pretended):
    assert set(outcomes(pretended)) == {"test_it", "test_plain", "test_kernel", "test_other"}


def test_an_id_from_another_commit_is_a_gap(pretended):
    gaps = {item.what for item in pretended.unchecked if item.gap}
    assert gaps >= {"gone.py::test_it", "old/test_old.py::test_gone", "test_it.py::test_renamed"}


def test_only_a_skip_that_asks_for_a_gpu_needs_one(pretended):
    assert [(item.what, item.gap) for item in pretended.unchecked if item.needs_gpu] == [
        ("old/test_old.py::test_kernel", True)
    ]


def test_no_count_that_fits_is_could_not_check(repo):
    repo.write({"test_it.py": "def test_it(): pass"})
    report = repo.report("--gpu", "--counts", "4,8", RANKSWEEP_SIMULATED_GPUS="2")
    assert report.verdict == "could-not-check"
    assert [item.what for item in report.unchecked] == ["the tests on 4 and 8 devices"]


def test_no_gpu_is_could_not_check_with_the_cause(repo, tmp_path):
    report = repo.report("--gpu", **nvidia_smi(tmp_path, "Driver/library version mismatch", status=18))
    assert (report.verdict, report.head) == ("could-not-check", repo.git("rev-parse", "HEAD"))
    assert "nvidia-smi failed: Driver/library version mismatch" in report.unchecked[0].why


@pytest.fixture(scope="module")
def without_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    repo = Repo(folder / "repo")
    repo.write(
        {
            "a/test_jax.py": "import jax\n\ndef test_jax():\n    assert jax.numpy.ones(2).sum() == 2",
            "b/test_torch.py": "import torch\n\ndef test_torch():\n    assert torch.ones(2).sum() == 2",
            "d/torch.py": CUDA_BUILD,
            "d/test_build.py": """
                import os
                import torch

                def test_cuda_is_usable():
                    os.environ["PYTHONPATH"] = os.path.dirname(__file__)

                def test_cuda_was_not_started():
                    assert not torch.started
            """,
            "c/test_bare.py": """
                import os
                import pytest

                def test_nothing_is_forced():
                    assert os.environ["CUDA_VISIBLE_DEVICES"] == "71"
                    assert not {"JAX_PLATFORMS", "XLA_FLAGS"} & set(os.environ)

                def test_no_stand_in():
                    import deep_ep
            """,
        }
    )
    # No real card has these indices, so a machine that has one falls back too.
    env = nvidia_smi(folder, "GPU 70: A100 (UUID: GPU-aa)\nGPU 71: A100 (UUID: GPU-bb)")
    return repo.report("--gpu", "--counts", "1", CUDA_VISIBLE_DEVICES="GPU-bb", **env)


@pytest.mark.parametrize(("test", "framework"), [("test_jax", "JAX"), ("test_torch", "PyTorch")])
def test_a_fall_back_to_the_cpu_is_a_gap(without_driver, test, framework):
    assert outcomes(without_driver)[test] == {1: "not-run"}
    (item,) = [item for item in without_driver.unchecked if item.what.endswith(test)]
    assert item.gap
    assert item.why.startswith(f"{framework} fell back to the CPU")
    assert (without_driver.verdict, without_driver.platform) == ("partly-checked", "cuda")


def test_a_test_without_a_framework_is_no_fall_back_and_nothing_is_simulated(without_driver):
    assert outcomes(without_driver)["test_nothing_is_forced"] == {1: "passed"}
    assert any("No module named 'deep_ep'" in item.why for item in without_driver.unchecked)


def test_reading_back_does_not_start_cuda(without_driver):
    assert outcomes(without_driver)["test_cuda_is_usable"] == {1: "passed"}
    assert outcomes(without_driver)["test_cuda_was_not_started"] == {1: "passed"}
