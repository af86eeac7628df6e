import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bot.model import Platform, UsageError
from bot.run.gpu_discovery import NoGpu, find_gpus
from bot.run.gpus import Gpus, confined
from tests.run.tools import nvidia_smi, tool

CARDS = "\n".join(f"GPU {n}: NVIDIA H100 (UUID: GPU-{name})" for n, name in enumerate(["a1", "a2", "b1"]))
MIG = f"{CARDS}\n  MIG 1g.10gb     Device  0: (UUID: MIG-x)\n  MIG 1g.10gb     Device  1: (UUID: MIG-y)"
AGENTS = "".join(
    f"*******\nAgent {n}\n*******\n  Uuid:      {uuid}   \n  Device Type:      {uuid[:3]}   \n"
    for n, uuid in enumerate(["CPU-XX", "GPU-a1", "GPU-XX", "GPU-c3", "GPU-d4"], 1)
)


def only(folder, name=None, output=""):
    """No real tool can be found."""
    if name:
        tool(folder, name, output)
    return {"PATH": str(folder / "bin"), "ROCM_PATH": str(folder)}


@pytest.mark.parametrize(
    ("listing", "visible", "ids"),
    [
        (CARDS, None, "0 1 2"),
        (CARDS, "2, 0", "2 0"),
        (CARDS, "0,2,-1,1", "0 2"),
        (CARDS, "1,7,0", "1"),
        (CARDS, "GPU-b,GPU-a2,GPU-a", "2 1"),
        (CARDS, "0,GPU-a1", "0"),
        (MIG, None, "GPU-a1 GPU-a2"),
        (MIG, "MIG-y,MIG-x", "MIG-y MIG-x"),
    ],
    ids=range(8),
)
def test_nvidias_devices_are_those_that_were_given(tmp_path, listing, visible, ids):
    given = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible, "ROCR_VISIBLE_DEVICES": "0"}
    gpus = find_gpus(only(tmp_path, "nvidia-smi", listing) | given)
    assert (gpus.platform, gpus.ids) == ("cuda", tuple(ids.split()))


@pytest.mark.parametrize(
    ("given", "ids"),
    [
        ({}, "0123"),
        ({"ROCR_VISIBLE_DEVICES": "1,GPU-d4"}, "13"),
        ({"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "2,0", "CUDA_VISIBLE_DEVICES": "1"}, "31"),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "1"}, "3"),
    ],
)
def test_hips_indices_count_within_what_the_rocm_runtime_shows(tmp_path, given, ids):
    gpus = find_gpus(only(tmp_path, "rocminfo", AGENTS) | given)
    assert (gpus.platform, gpus.ids) == ("rocm", tuple(ids))


@pytest.mark.parametrize(
    ("variable", "platform"),
    [("CUDA_VISIBLE_DEVICES", "cuda"), ("ROCR_VISIBLE_DEVICES", "rocm"), ("HIP_VISIBLE_DEVICES", "rocm")],
)
def test_without_a_tool_the_variable_is_taken_at_its_word(tmp_path, variable, platform):
    gpus = find_gpus(only(tmp_path) | {variable: "4,5,5"})
    assert (gpus.platform, gpus.ids) == (platform, ("4", "5"))


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
@pytest.mark.parametrize("name", [None, "nvidia-smi"])
def test_a_variable_that_hides_every_gpu_is_the_cause(tmp_path, name, visible):
    with pytest.raises(NoGpu, match=f"CUDA_VISIBLE_DEVICES='{visible}' names no GPU"):
        find_gpus(only(tmp_path, name, CARDS) | {"CUDA_VISIBLE_DEVICES": visible})


def test_a_broken_driver_is_not_overruled_by_the_variable(tmp_path):
    with pytest.raises(NoGpu, match="nvidia-smi failed: no driver"):
        find_gpus(nvidia_smi(tmp_path, "no driver", 9) | only(tmp_path) | {"CUDA_VISIBLE_DEVICES": "0"})


@pytest.mark.parametrize("number", ["0", "many", "65"])
def test_a_wrong_number_of_pretended_gpus_is_a_usage_error(number):
    with pytest.raises(UsageError, match="expected a number from 1 to 64"):
        find_gpus({"RANKSWEEP_SIMULATED_GPUS": number})


def test_leases_run_side_by_side_and_never_share_a_device():
    gpus, busy = Gpus(Platform.CUDA, "abcd"), {device: threading.Lock() for device in "abcd"}
    together = threading.Barrier(3)

    def use(count, wait):
        with gpus.lease(count) as env:
            devices = env["CUDA_VISIBLE_DEVICES"].split(",")
            assert [busy[device].acquire(blocking=False) for device in devices] == [True] * count
            wait()
            for device in devices:
                busy[device].release()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda count: use(count, lambda: together.wait(60)), [1, 2, 1]))
        list(pool.map(lambda count: use(count, lambda: threading.Event().wait(0.001)), [1, 4, 2, 3] * 20))


def test_a_rocm_lease_leaves_a_rank_its_own_choice():
    gpus = Gpus(Platform.ROCM, "4567")
    with gpus.lease(1), gpus.lease(2) as lease:
        env = confined({"HIP_VISIBLE_DEVICES": "0,1,2,3"}, lease)
    assert [env.get(f"{name}_VISIBLE_DEVICES") for name in ("ROCR", "HIP", "CUDA")] == ["5,6", None, "0,1"]


@pytest.mark.parametrize(("name", "order"), [("nvidia-smi", "PCI_BUS_ID"), (None, None)])
def test_a_lease_gives_integers_in_the_order_of_whoever_listed_them(tmp_path, name, order):
    with find_gpus(only(tmp_path, name, CARDS) | {"CUDA_VISIBLE_DEVICES": "2,1"}).lease(2) as env:
        assert (env["CUDA_VISIBLE_DEVICES"], env.get("CUDA_DEVICE_ORDER")) == ("2,1", order)


def test_mig_instances_serve_only_the_count_one():
    gpus = Gpus(Platform.CUDA, ["MIG-x", "MIG-y"])
    (gap,) = gpus.shortfall("the tests", [1, 2])
    assert (gpus.fitting([1, 2]), gap.what) == ((1,), "the tests on 2 devices")
