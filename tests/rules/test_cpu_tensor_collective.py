import pytest

START = "dist.init_process_group('nccl')\n"
HELPER = "def summed(x, group=None):\n    dist.all_reduce(x, group=group)\n    return x\n"


@pytest.mark.parametrize(
    "text",
    [
        "def count(n):\n    total = torch.tensor(n)  # here\n    dist.all_reduce(total)",
        HELPER + "def count(n):\n    return summed(torch.tensor([n]))  # here",
    ],
)
def test_a_new_tensor_with_no_device_is_suspected_under_nccl(sources, text):
    code = sources(text, main=START)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    ("body", "main"),
    [
        ("dist.all_reduce(torch.tensor(n, device=like.device))", START),
        ("dist.all_reduce(torch.tensor(n).to(like.device))", START),
        ("dist.all_reduce(torch.tensor(n), group=like)", START),
        ("with torch.device('cuda'): total = torch.tensor(n)\n    dist.all_reduce(total)", START),
        ("with like.device: dist.all_reduce(torch.tensor(n))", START),
        ("if dist.get_backend() != 'nccl': dist.all_reduce(torch.tensor(n))", START),
        ("dist.all_reduce(torch.tensor(n))", START.replace("nccl", "gloo")),
        ("dist.all_reduce(torch.tensor(n))", START + "torch.set_default_device(device)"),
    ],
)
def test_one_that_is_placed_or_may_go_to_gloo_is_not(sources, body, main):
    assert sources(f"def count(n, like):\n    {body}", main=main).suspected() == []


def test_a_file_that_starts_its_own_gloo_group_is_not(sources):
    text = START.replace("nccl", "gloo") + "def count(n):\n    dist.all_reduce(torch.tensor(n))"
    assert sources(text, main=START).suspected() == []
