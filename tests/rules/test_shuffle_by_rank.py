import pytest

START = "import random\ndef share(files, seed, rank, world_size, tp_rank):\n"
STRIDED = "return order[rank::world_size]"


@pytest.mark.parametrize(
    "body",
    [
        ("order = np.random.default_rng([seed, rank]).permutation(len(files))  # here", STRIDED),
        (
            "rank = dist.get_rank() if dist.is_initialized() else 0",
            "order = random.Random(f'{seed}/{rank}').sample(files, len(files))  # here",
            STRIDED,
        ),
        ("order = sorted(files)", "random.Random(seed + rank).shuffle(order)  # here", STRIDED),
        ("order = files.shuffle(seed=seed + rank)  # here", STRIDED),
        ("order = files.shuffle(seed=seed + rank)  # here", "return order.shard(world_size, index=rank)"),
        (
            "random.seed(seed + dist.get_rank())  # here",
            "random.shuffle(files)",
            "return files[dist.get_rank()::8]",
        ),
        ("torch.manual_seed(seed + rank)  # here", "order = torch.randperm(len(files)).tolist()", STRIDED),
        (
            "generator = torch.Generator()",
            "generator.manual_seed(seed + rank)  # here",
            "return torch.randperm(9, generator=generator).chunk(world_size)[rank]",
        ),
        (
            "key = jax.random.fold_in(jax.random.key(seed), jax.process_index())  # here",
            "rows = files[jax.random.permutation(key, len(files))]",
            "return np.split(rows, jax.process_count())[jax.process_index()]",
        ),
        (
            "np.random.RandomState(rank).shuffle(files)  # here",
            "return [files[at] for at in range(rank, len(files), world_size)]",
        ),
        (
            "order = random.Random(rank).sample(files, 9)  # here",
            "return itertools.islice(order, rank, None, 4)",
        ),
    ],
)
def test_a_share_of_a_shuffle_that_is_seeded_by_the_rank_is_suspected(code_with, body):
    code = code_with(START, *body)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        ("order = np.random.default_rng(seed).permutation(len(files))", STRIDED),
        ("own = files[rank::world_size]", "random.Random(rank).shuffle(own)", "return own"),
        ("own = files[rank::world_size]", "return own[np.random.default_rng(rank).permutation(len(own))]"),
        ("return np.random.default_rng(rank).permutation(len(files))[:8]",),
        (
            "epoch, at = divmod(seed * world_size + rank, len(files))",
            "return np.random.default_rng(epoch).permutation(len(files))[at]",
        ),
        (
            "at = seed * world_size + rank",
            "return np.random.default_rng(at // len(files)).permutation(len(files))[at % len(files)]",
        ),
        ("order = np.random.default_rng(rank).permutation(8)", "return order[tp_rank::2]"),
        ("torch.manual_seed(rank)", "order = torch.randperm(8)", "dist.broadcast(order, 0)", STRIDED),
        ("torch.manual_seed(rank)", "torch.manual_seed(seed)", "order = torch.randperm(8)", STRIDED),
        ("torch.manual_seed(rank)", "order = np.random.permutation(8)", STRIDED),
        (
            "torch.manual_seed(rank)",
            "order = torch.randperm(8, generator=torch.Generator().manual_seed(seed))",
            STRIDED,
        ),
        (
            "common, own = torch.Generator(), torch.Generator()",
            "own.manual_seed(rank)",
            "order = torch.randperm(8, generator=common)",
            STRIDED,
        ),
        ("return files.shard(world_size, index=rank).shuffle(seed=seed + rank)",),
        ("return files.shuffle(seed=seed).shard(world_size, index=rank)",),
    ],
)
def test_a_common_shuffle_and_a_ranks_own_sample_or_order_are_not(code_with, body):
    assert code_with(START, *body).suspected() == []
