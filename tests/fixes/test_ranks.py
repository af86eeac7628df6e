import pytest

from bot.fixes.edits import candidates
from bot.model import Kind

LOSS = {"kind": Kind.DROPPED_TOKENS, "line": 2}
BINDING = {"kind": Kind.DEVICE_BINDING, "line": 9}


def function(*lines):
    return "def share(x, rank, n):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("line", "condition"),
    [
        ("each = len(x) // (2 * n)", "len(x) % (2 * n)"),
        ("each = len(x) // n // 2", "len(x) % (n * 2)"),
        ("each = int(x.shape[0] / n)", "x.shape[0] % n"),
        ("each = (len(x) + n - 1) // n", "len(x) % n"),
        ("each, _ = divmod(len(x), n)", "len(x) % n"),
        ("x = x[: len(x) - len(x) % n]", "len(x) % n"),
        ("each = (x[1:] - x[:-1]) // n", "((x[1:] - x[:-1]) % n).any()"),
        ("each = [len(s) // n for s in x if s]", "any(len(s) % n for s in x if s)"),
        ("each = len(x['ids']) // n", "len(x['ids']) % n"),
    ],
)
def test_a_guard_refuses_what_the_division_would_drop(changes, line, condition):
    assert changes(function(line), **LOSS)[0].startswith(f"if {condition}:; raise ValueError(")


@pytest.mark.parametrize(
    "line",
    [
        "each = len(next(x)) // n",
        "each = len(x) // n if drop_last else 0",
        "cut = lambda a: len(a) // n",
        "if x: each = len(x) // n",
    ],
)
def test_no_guard_where_it_would_mean_something_else(changes, line):
    assert not any("raise" in each for each in changes(function(line), **LOSS))


def test_identical_copies_get_the_guard_too(propose):
    code = function("each = len(x) // n", "return x[rank * each :][:each]")
    first = propose(code, {"copy.py": code}, **LOSS)[0]
    assert first["copy.py"] == first["test_it.py"] != code.encode()


def test_what_changes_results_is_offered_only_to_be_run(changes):
    code = function("each = len(x) // n") + "import torch\n"
    assert changes(code, **LOSS)[1:] == [
        "each = -(-len(x) // n)",
        "x = torch.cat([x, x.new_zeros(-len(x) % n, *x.shape[1:])])",
    ]
    assert len(changes(code, **LOSS, failing=())) == 1


@pytest.mark.parametrize(
    ("line", "bound"),
    [
        ("where = f'cuda:{rank}'", "torch.cuda.set_device(where)"),
        ("self.device = pick(rank)", 'if self.device.type == "cuda":; torch.cuda.set_device(self.device)'),
        ("local_rank = int(x)", "if torch.cuda.is_available():; torch.cuda.set_device(local_rank)"),
        (
            "device = torch.device('cuda')\n    dist.init_process_group('nccl', rank=rank)",
            "if torch.cuda.is_available():; torch.cuda.set_device(rank % torch.cuda.device_count())",
        ),
    ],
)
def test_the_device_is_bound_where_it_is_known(changes, line, bound):
    assert changes("import torch\n" + function(line), **BINDING)[0] == bound


def test_a_global_rank_becomes_a_local_one_in_the_whole_function(changes):
    code = "import torch\n" + function("torch.cuda.set_device(rank)", "x.to(f'cuda:{rank}')", "log(rank)")
    local = "rank % torch.cuda.device_count()"
    assert changes(code, kind=Kind.DEVICE_BINDING, line=3, by_global_rank=True) == [
        f"torch.cuda.set_device({local}); x.to(f'cuda:{{{local}}}')"
    ]


def test_a_local_rank_that_the_function_has_is_used(changes):
    code = "import torch\n" + function("local_rank = int(x)", "torch.cuda.set_device(rank)")
    assert changes(code, kind=Kind.DEVICE_BINDING, line=4, by_global_rank=True) == [
        "torch.cuda.set_device(local_rank)"
    ]


@pytest.mark.parametrize(
    ("framework", "count", "advice"),
    [
        ("jax", "jax.process_count()", "process_allgather"),
        ("torch", "torch.distributed.get_world_size()", "all_reduce"),
    ],
)
def test_a_guards_caution_names_the_frameworks_own_collective(fault_in, framework, count, advice):
    code = f"import {framework}\n" + function(f"each = len(x) // {count}", "return x[rank * each :][:each]")
    context = fault_in(code, kind=Kind.DROPPED_TOKENS, line=3, framework=framework)
    assert advice in candidates(context)[0].steps[0].caution
