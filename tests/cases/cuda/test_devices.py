"""Correct code for one process. Each test passes on real GPUs, and must pass or need a GPU here."""

import io
import threading

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

LAST = torch.device("cuda", torch.cuda.device_count() - 1)


def test_a_tensor_knows_its_device():
    x = torch.ones(2, device=LAST)
    assert (x.device, (x * 2)[:1].device, x.get_device()) == (LAST, LAST, LAST.index)
    assert x.is_cuda and not x.cpu().is_cuda and not torch.ones(2).is_cuda
    assert torch.zeros(2).copy_(x).device.type == "cpu"
    assert torch.zeros(2).to(x).device == torch.zeros(2).type_as(x).device == LAST


def test_a_move_makes_a_copy():
    x = torch.ones(2)
    x.to(LAST).add_(1)
    torch.as_tensor(x, device=LAST).add_(1)
    assert x.tolist() == [1, 1]
    on_gpu = x.cuda()
    assert on_gpu.cuda() is on_gpu
    assert x.type(torch.cuda.FloatTensor).add_(1).is_cuda and x.tolist() == [1, 1]
    assert x.to(LAST).type("torch.cuda.LongTensor").device == LAST
    assert not on_gpu.type(torch.FloatTensor).is_cuda and on_gpu.type(torch.half).is_cuda
    assert not torch.ones(1, 2, 2, 2).cuda(memory_format=torch.channels_last).is_contiguous()


def test_the_current_device_is_tracked():
    with torch.cuda.device(LAST):
        assert torch.ones(1, device="cuda").device == LAST
        assert torch.cuda.current_device() == torch.accelerator.current_device_index() == LAST.index
    assert torch.cuda.FloatTensor([1]).device == torch.device(0)


def test_a_missing_device_is_refused():
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.cuda.set_device(torch.cuda.device_count())


def test_modules_move_and_train():
    with torch.device(LAST):
        assert nn.Linear(2, 2).weight.device == LAST
    model = nn.Linear(2, 2).to(LAST)
    scaler, optimizer = torch.amp.GradScaler("cuda"), torch.optim.AdamW(model.parameters(), fused=True)
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled() and torch.get_autocast_gpu_dtype() == torch.bfloat16
        out = model(torch.ones(1, 2).pin_memory().to(LAST, non_blocking=True))
    assert out.dtype == torch.bfloat16
    scaler.scale(out.sum()).backward()
    scaler.step(optimizer)
    assert model.weight.grad.device == LAST
    assert model.cpu().weight.device.type == "cpu"


def test_a_custom_backward_may_name_the_device():
    class Double(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * torch.tensor(2.0, device=LAST)

    x = torch.ones(1, device=LAST, requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.item() == 2
    with torch.autocast("cuda"):
        assert Double.apply(x.half()).dtype == torch.float32


def test_another_thread_has_the_devices_too():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(1, device=LAST).device))
    thread.start()
    thread.join()
    assert made == [LAST]


def test_gpus_have_generators_of_their_own():
    torch.manual_seed(0)
    expected = torch.rand(2)
    torch.manual_seed(0)
    torch.cuda.manual_seed(5)
    on_gpu = torch.rand(2, device="cuda")
    assert torch.equal(torch.rand(2), expected)
    own = torch.Generator("cuda").manual_seed(5)
    assert isinstance(own, torch.Generator)
    assert torch.equal(torch.rand(2, device="cuda", generator=own), on_gpu)


def test_checkpointing_repeats_the_dropout():
    x = torch.ones(64, device=LAST, requires_grad=True)
    y = checkpoint(nn.Dropout(), x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    heads = x.view(1, 1, 8, 8)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        nn.functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.1)


def test_streams_and_events():
    stream, done = torch.cuda.Stream(), torch.cuda.Event()
    with torch.cuda.stream(stream):
        x = torch.ones(2, device=LAST) + 1
        done.record()
    torch.cuda.current_stream().wait_event(done)
    x.record_stream(stream)
    torch.cuda.synchronize()
    assert x.sum() == 4


def test_loading_onto_a_device():
    file = io.BytesIO()
    torch.save(torch.ones(2, device=LAST), file)
    file.seek(0)
    assert torch.load(file, map_location=LAST).device == LAST


def test_graphs_need_a_gpu():
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.ones(1, device="cuda")


def test_memory_needs_a_gpu():
    kept = [torch.ones(1024, device=LAST)]
    assert torch.cuda.device_count() == 1 or torch.cuda.memory_allocated(LAST) >= 4096 * len(kept)
