import pytest

from bot.model import Kind, Location

W = "dist.get_world_size()"


def library(*lines):
    return "import jax\nimport torch.distributed as dist\ndef step(x, rank):\n" + "".join(
        f"    {line}\n" for line in lines
    )


@pytest.fixture
def bodies(propose):
    """The lines of the library's function, as each candidate leaves them."""

    def edited(*lines, kind=Kind.FAILS_AT_SCALE, path="library.py", **seen):
        framework = "jax" if "lax." in "".join(lines) else "torch"
        seen = {"size": None, "error": "AssertionError", "trail": (Location(path=path, line=4),), **seen}
        found = propose("", {path: library(*lines)}, kind=kind, framework=framework, **seen)
        return [[line[4:] for line in each[path].decode().splitlines()[3:]] for each in found]

    return edited


@pytest.mark.parametrize(
    "lines",
    [
        ["dist.send(x, (rank + 1) % SIZE)", "dist.recv(x, (rank - 1) % SIZE)"],
        ["dist.all_reduce(x)", "return x / SIZE"],
        ["dist.all_reduce(x)", "x /= SIZE"],
        ["dist.all_reduce(x)", "x.div_(SIZE)"],
        ["dist.all_gather([x.clone() for _ in range(SIZE)], x)"],
        ["dist.all_gather_object([None] * SIZE, x)"],
        ["world_size = SIZE"],
    ],
)
def test_a_two_that_stands_for_the_world_becomes_its_size(bodies, lines):
    assert bodies(*(each.replace("SIZE", "2") for each in lines))[0] == [
        each.replace("SIZE", W) for each in lines
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["if (rank + 1) % 2 == 0: dist.send(x, 0)"],
        ["dist.barrier()", "return x / 2"],
        ["for _ in range(2): dist.barrier()"],
        ["return (x + 1) % 2"],
        ["dist.send(x, (rank + 1) % 3)"],
    ],
)
def test_other_numbers_stay(bodies, lines):
    assert bodies(*lines) == []


def test_a_test_s_own_peers_and_means_are_left_alone(bodies):
    assert bodies("dist.all_reduce(x)", "return x[1 - rank] / 2", path="test_steps.py") == []


def test_the_other_rank_becomes_each_neighbour_in_turn(bodies):
    assert bodies("dist.isend(x, 1 - rank)", "dist.recv(x, 1 - rank)") == [
        [f"dist.isend(x, (rank + 1) % {W})", f"dist.recv(x, (rank - 1) % {W})"],
        [f"dist.isend(x, (rank - 1) % {W})", f"dist.recv(x, (rank + 1) % {W})"],
    ]


def test_the_way_back_is_turned_round(bodies):
    hop, turned = "lax.ppermute(lax.ppermute(x, 'd', on), 'd', {})", "[(to, source) for source, to in on]"
    assert bodies(hop.format("on")) == [[hop.format(turned)]]
    assert bodies("back = on", hop.format("back")) == [[f"back = {turned}", hop.format("back")]]
    assert bodies("back = other", hop.format("back")) == []


def test_a_sum_becomes_a_mean(bodies):
    assert bodies("return lax.psum(x, 'd')", kind=Kind.MISMATCH) == [["return lax.pmean(x, 'd')"]]
    assert bodies("dist.all_reduce(x.grad)") == [["dist.all_reduce(x.grad)", f"x.grad /= {W}"]]
    assert bodies("dist.all_reduce(x, op=MAX)", "dist.all_reduce(x, async_op=True)") == []


@pytest.mark.parametrize(("options", "first"), [("", "g"), (", check_vma=False", "lax.pmean(g, 'd')")])
def test_a_gradient_that_shard_map_has_summed_is_not_summed_again(bodies, options, first):
    found = bodies("g = jax.grad(f)(x)", "g = lax.psum(g, 'd')", f"shard_map(f{options})", kind=Kind.MISMATCH)
    assert found[0][1] == f"g = {first}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("if rank == 0:|    dist.barrier()", "dist.barrier()"),
        (
            "if rank == 0:|    dist.reduce(x, 0)  # sum|    log(x)",
            "dist.reduce(x, 0)  # sum|if rank == 0:|    log(x)",
        ),
        ("if is_main():|    save(x)|    dist.barrier()", "if is_main():|    save(x)|dist.barrier()"),
        (
            "if rank:|    return|dist.reduce(|    x, 0|)|log(x)",
            "dist.reduce(|    x, 0|)|if rank:|    return|log(x)",
        ),
        ("if rank:|    dist.barrier()|else:|    log(x)", "dist.barrier()|if rank:|    pass|else:|    log(x)"),
        ("if rank == 0 and verbose:|    dist.barrier()", None),
        ("if rank:|    dist.barrier()|else:|    dist.barrier()", None),
        ("if rank:|    x = load()|    dist.broadcast(x, 0)|    log(x)", None),
    ],
)
def test_a_collective_leaves_the_condition_on_the_rank(bodies, before, after):
    assert bodies(*before.split("|"), kind=Kind.HANG) == ([after.split("|")] if after else [])
