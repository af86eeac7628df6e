"""The driver, PyTorch's lazy start, and the current device."""

import os
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from .row import join, row

CUDA, C10D = "torch/cuda/__init__.py", "torch/distributed/distributed_c10d.py"
MESH = "torch/distributed/device_mesh.py: _setup_world_group_and_device"
DUPLICATE = "Duplicate GPU"


def sums_on(device, size):
    x = torch.ones(2, device=device)
    dist.all_reduce(x)
    assert x.tolist() == [size, size]


@row("passes", f"{CUDA}: none of these calls _lazy_init", ranks=1)
def queries_do_not_start_cuda(rank, size):
    assert torch.cuda.is_available() and torch.cuda.device_count()
    torch.manual_seed(0)
    torch.cuda.memory_allocated()
    torch.cuda.device(0)
    join(device_id=torch.device("cuda", 0))
    assert not torch.cuda.is_initialized()


def starts_cuda(name, *args):
    def program(rank, size):
        getattr(torch.cuda, name)(*args)
        assert torch.cuda.is_initialized()

    program.__name__ = program.__qualname__ = f"{name}_starts_cuda"
    globals()[program.__name__] = row("passes", f"{CUDA}: {name} calls _lazy_init", ranks=1)(program)


starts_cuda("is_bf16_supported")
starts_cuda("get_device_properties", 0)
starts_cuda("synchronize")
starts_cuda("current_stream")


@row("passes", f"{C10D}: init_process_group; {MESH}", gpus=2)
def a_mesh_sets_the_device_after_device_id(rank, size):
    join(device_id=torch.device("cuda", rank))
    init_device_mesh("cuda", (size,))
    sums_on("cuda", size)


@row("fails", MESH, error=DUPLICATE, reported='a bare "cuda"', gpus=2)
def a_mesh_sets_no_device_once_cuda_has_started(rank, size):
    torch.cuda.is_bf16_supported()
    join()
    init_device_mesh("cuda", (size,))
    sums_on("cuda", size)


@row("passes", f"{CUDA}: is_available calls cuInit", ranks=1)
def the_driver_reads_the_visible_devices_once(rank, size):
    torch.cuda.is_available()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert torch.ones(1, device="cuda").item() == 1


def keep_own_device(rank):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible[rank]


@row("fails", f"{CUDA}: is_available calls cuInit", error=DUPLICATE, reported="set too late", gpus=2)
def visible_devices_are_set_too_late(rank, size):
    torch.cuda.is_available()
    keep_own_device(rank)
    join()
    sums_on("cuda", size)


@row("passes", f"{CUDA}: device_count and _nvml_based_avail", gpus=2)
def nvml_does_not_start_the_driver(rank, size):
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    assert torch.cuda.is_available() and torch.cuda.device_count() > 1
    keep_own_device(rank)
    join()
    sums_on("cuda", size)


@row(
    "fails",
    "CUDA Runtime API: cudaSetDevice is for the calling thread",
    error=DUPLICATE,
    reported="thread's own",
    gpus=2,
)
def a_new_thread_is_on_the_first_device(rank, size):
    torch.cuda.set_device(rank)
    join()
    with ThreadPoolExecutor() as pool:
        pool.submit(sums_on, "cuda", size).result()


@row("passes", "CUDA Runtime API: cudaSetDevice is for the calling thread", ranks=1, gpus=2)
def a_thread_sets_only_its_own_device(rank, size):
    with ThreadPoolExecutor() as pool:
        pool.submit(torch.cuda.set_device, 1).result()
    assert torch.cuda.current_device() == 0


@row("passes", "torch/csrc/autograd/engine.cpp: a thread for each device", ranks=1, gpus=2)
def backward_runs_on_the_device_of_its_tensors(rank, size):
    seen, x = [], torch.ones(1, device="cuda:1", requires_grad=True)
    x.register_hook(lambda gradient: seen.append(torch.cuda.current_device()))
    (x * 2).sum().backward()
    assert (seen, torch.cuda.current_device()) == ([1], 0)


@row("passes", f"{CUDA}: StreamContext", gpus=2)
def a_stream_makes_its_device_current(rank, size):
    join()
    with torch.cuda.stream(torch.cuda.Stream(rank)):
        sums_on("cuda", size)
    assert torch.cuda.current_device() == 0


@row("passes", f"{CUDA}: StreamContext, _lazy_call", ranks=1)
def the_current_stream_and_random_state_are_kept(rank, size):
    stream, state = torch.cuda.Stream(), torch.cuda.get_rng_state()
    with torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream != torch.cuda.default_stream()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    first = torch.cuda.FloatTensor(size=(4,)).normal_()
    torch.cuda._lazy_call(lambda: torch.cuda.default_generators[0].set_state(state))
    assert torch.equal(first, torch.empty_like(first).normal_())
    assert callable(torch._C._cuda_getCurrentRawStream)


@row("fails", "aten/src/ATen/TensorIterator.cpp: compute_types", ranks=1, gpus=2, error="on the same device")
def arithmetic_on_two_devices(rank, size):
    join()
    torch.ones(2, device="cuda:0") + torch.ones(2, device="cuda:1")


@row("passes", "PyTorch's notes on CUDA semantics: copies may cross devices", ranks=1, gpus=2)
def a_copy_between_two_devices(rank, size):
    first, second = torch.ones(2, device="cuda:0"), torch.zeros(2, device="cuda:1")
    assert (second.copy_(first) + first.to(second)).tolist() == [2, 2]
