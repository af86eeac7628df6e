import pytest

START = """
    import os
    import torch
    import torch.distributed.nn
    def loss(x, args, group, mesh):
        rank, local_rank = dist.get_rank(), int(os.environ["LOCAL_RANK"])
        parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
""".replace("\n    ", "\n").lstrip()
GATHER = "dist.all_gather(parts, x)"
SCORES = "return F.cross_entropy(x @ torch.cat(parts).T, labels)"


@pytest.mark.parametrize(
    "body",
    [
        (GATHER, "parts[local_rank] = x  # here"),
        (GATHER, "return torch.cat(parts)[args.local_rank * len(x) :][: len(x)]  # here"),
        (GATHER, "labels = torch.arange(len(x)) + len(x) * local_rank  # here", SCORES),
        (
            GATHER,
            "start = local_rank * len(x)  # here",
            "labels = torch.arange(start, start + len(x))",
            SCORES,
        ),
        ("return torch.distributed.nn.all_gather(x)[local_rank]  # here",),
    ],
)
def test_a_local_rank_as_a_position_in_what_all_ranks_gather_is_suspected(code_with, body):
    code = code_with(START, *body)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        (GATHER, "return parts[rank]"),
        ("dist.all_gather(parts, x, group=group)", "return parts[local_rank]"),
        (GATHER, "return parts[mesh.get_local_rank()]"),
        (GATHER, "return parts[args.node_rank * 8 + local_rank]"),
        (GATHER, "return torch.cat(parts).to(args.devices[local_rank])"),
        (GATHER, "labels = torch.arange(4) + 4 * local_rank", "return labels"),
        (GATHER, "return parts[local_rank]  # for a single node"),
    ],
)
def test_other_uses_of_it_are_not(code_with, body):
    assert not code_with(START, *body).suspected()
