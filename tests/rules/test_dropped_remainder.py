import itertools

import pytest

from bot.model import Kind

LOSSY = {
    "a list": """
        def share(items, rank, world_size):
            each = len(items) // world_size  # here
            return items[rank * each : (rank + 1) * each]
    """,
    "a lambda": """
        def accuracy(predicted, labels):
            devices = jax.local_device_count()
            each = len(labels) // devices  # here
            split = lambda a: a[: each * devices].reshape(devices, each)
            return jax.pmap(lambda p, y: (p == y).sum())(split(predicted), split(labels))
    """,
    "a tree": """
        def local(batch, size):
            each = size // jax.process_count()  # here
            start = jax.process_index() * each
            return jax.tree.map(lambda leaf: leaf[start : start + each], batch)
    """,
    "narrow": """
        def scatter(x, group):
            width = x.size(1) // dist.get_world_size(group)  # here
            return x.narrow(1, dist.get_rank(group) * width, width)
    """,
    "dynamic_slice": """
        def mine(x):
            width = x.shape[0] // jax.lax.psum(1, "i")  # here
            return jax.lax.dynamic_slice(x, (jax.lax.axis_index("i") * width, 0), (width, 4))
    """,
    "a mesh axis": """
        def blocks(x, mesh):
            n = mesh.shape["data"]
            rows, _ = x.shape
            each = rows // n  # here
            return [x[i * each : (i + 1) * each] for i in range(n)]
    """,
    "arange": """
        def zigzag(x, cp_rank, cp_size):
            width = x.shape[1] // (2 * cp_size)  # here
            front = torch.arange(cp_rank * width, (cp_rank + 1) * width)
            back = torch.arange(x.shape[1] - (cp_rank + 1) * width, x.shape[1] - cp_rank * width)
            return x.index_select(1, torch.cat([front, back]))
    """,
    "an index list": """
        def subset(data, shard_id, num_shards):
            each = int(len(data) / num_shards)  # here
            picks = []
            for offset in range(each):
                picks.append(shard_id * each + offset)
            return np.take(data, picks)
    """,
    "an unused remainder": """
        def share(x, rank, n_gpus):
            each, _ = divmod(len(x), n_gpus)  # here
            return x[slice(rank * each, rank * each + each)]
    """,
    "torch.div": """
        def share(x, lengths, rank, tp_size):
            each = torch.div(lengths, tp_size, rounding_mode="floor")  # here
            return [row[rank * n : (rank + 1) * n] for row, n in zip(x, each)]
    """,
    "a count with any name": """
        def share(x, rank, k):
            each = math.floor(len(x) / k)  # here
            return x[rank * each :][:each]
    """,
    "a count from getenv": """
        def first_parts(files, part):
            each = len(files) // int(os.getenv("WORLD_SIZE"))  # here
            return files[part * each :][:each]
    """,
    "a count named by a plural": """
        def first_parts(files, part, gpus):
            each = len(files) // gpus  # here
            return files[part * each :][:each]
    """,
    "the environment": """
        def mine(files):
            each = len(files) // int(os.environ.get("WORLD_SIZE", 1))  # here
            first = int(os.environ["RANK"]) * each
            return list(itertools.islice(files, first, first + each))
    """,
    "an iterator over indices": """
        class Sampler:
            def __init__(self, data, rank, world_size):
                self.rank = rank
                self.each = len(data) // world_size  # here

            def __iter__(self):
                return iter(range(self.rank * self.each, (self.rank + 1) * self.each))
    """,
    "attributes": """
        class Sampler:
            def __init__(self, data, who, peers):
                self.data, self.rank, self.num_replicas = data, who, peers
                self.each = len(data) // peers  # here

            def __iter__(self):
                order = np.random.permutation(len(self.data))
                return iter(order[self.rank * self.each : (self.rank + 1) * self.each])
    """,
    "a property": """
        @dataclasses.dataclass
        class Shards:
            rows: list
            world_size: int = 1

            @property
            def each(self):
                return len(self.rows) // self.world_size  # here

            def of(self, rank):
                return self.rows[rank * self.each : (rank + 1) * self.each]
    """,
    "a sampler's range": """
        def indices(total, rank, world_size):
            each = total // world_size  # here
            return range(rank * each, (rank + 1) * each)
    """,
    "bounds from a helper": """
        def bounds(total, part, parts):
            each = total // parts  # here
            return part * each, (part + 1) * each

        def share(x):
            start, end = bounds(len(x), dist.get_rank(), dist.get_world_size())
            return x[start:end]
    """,
    "a stride": """
        def share(x, rank, world_size):
            each = len(x) // world_size  # here
            return x[rank::world_size][:each]
    """,
    "one of a list of chunks": """
        def share(x):
            return list(x.split(x.size(0) // dist.get_world_size()))[dist.get_rank()]  # here
    """,
    "as many chunks as ranks": """
        def deal(out, x, world_size):
            dist.scatter(out, list(x.split(len(x) // world_size)[:world_size]))  # here
    """,
    "one of the chunks": """
        def share(x, rank, world_size):
            return torch.split(x, x.shape[0] // world_size)[rank]  # here
    """,
    "one of the steps": """
        def share(x, rank, world_size):
            each = len(x) // world_size  # here
            return [x[at : at + each] for at in range(0, len(x), each)][rank]
    """,
    "a trim": """
        def stack(x):
            n = jax.device_count()
            return x[: len(x) - len(x) % n].reshape(n, -1)  # here
    """,
    "a trim from the end": """
        def stack(x, num_devices):
            extra = len(x) % num_devices  # here
            if extra:
                x = x[:-extra]
            return np.split(x, num_devices)
    """,
    "a clamped end": """
        def share(x, rank, world_size):
            each = max(1, len(x) // world_size)  # here
            return x[rank * each : min((rank + 1) * each, len(x))]
    """,
    "an end that is clamped by a branch": """
        def share(x, rank, world_size):
            each = len(x) // world_size  # here
            end = (rank + 1) * each
            if end > len(x):
                end = len(x)
            return x[rank * each : end]
    """,
    "a device is no padding": """
        def share(x, rank, world_size):
            x = x.to(rank % world_size)
            each = len(x) // world_size  # here
            assert 0 < each < len(x)
            return x[rank * each : (rank + 1) * each]
    """,
    "a docstring that denies it": """
        def share(x, rank, world_size):
            "Never drops a remainder."
            each = len(x) // world_size  # here
            return x[rank * each : (rank + 1) * each]
    """,
    "a neighbour is no guard": """
        def share(x, rank, world_size):
            peer = (rank + 1) % world_size
            each = len(x) // world_size  # here
            return x[peer * each : (peer + 1) * each]
    """,
    "a guard on the other axis": """
        def share(x, rank, world_size):
            assert x.shape[0] % world_size == 0
            each = x.shape[1] // world_size  # here
            return x[:, rank * each : (rank + 1) * each]
    """,
    "a guard on the heads": """
        def share(x, seq_len, num_heads, rank, sp_size):
            assert num_heads % sp_size == 0
            each = seq_len // sp_size  # here
            return x[:, rank * each : (rank + 1) * each]
    """,
    "a guard for half the divisor": """
        def share(x, rank, cp_size):
            assert len(x) % cp_size == 0
            each = len(x) // (2 * cp_size)  # here
            return x[rank * each : (rank + 1) * each]
    """,
    "a guard on the total": """
        def share(x, offsets, rank, cp_size):
            assert offsets[-1] % cp_size == 0
            widths = (offsets[1:] - offsets[:-1]) // cp_size  # here
            return [x[at + rank * w : at + (rank + 1) * w] for at, w in zip(offsets, widths)]
    """,
    "a guard for another count": """
        def share(x, rank, cp_size, tp_size):
            assert len(x) % tp_size == 0
            each = len(x) // cp_size  # here
            return x[rank * each : (rank + 1) * each]
    """,
    "a batch": """
        def share(batch, rank, world_size):
            batch_size = batch["ids"].shape[0]
            each = batch_size // world_size  # here
            return {key: value[rank * each : (rank + 1) * each] for key, value in batch.items()}
    """,
    "a script": """
        data = np.load("rows.npy")
        each = len(data) // jax.device_count()  # here
        shards = data[: each * jax.device_count()]
    """,
    "a returned closure": """
        def collator(rank, world_size):
            def collate(rows):
                each = len(rows) // world_size  # here
                return rows[rank * each : (rank + 1) * each]
            return collate
    """,
    "one caller of two pads": """
        def _share(x, rank, world_size):
            each = len(x) // world_size  # here
            return x[rank * each : (rank + 1) * each]

        def train(x, rank, world_size):
            return _share(np.pad(x, (0, -len(x) % world_size)), rank, world_size)

        def evaluate(x, rank, world_size):
            return _share(x, rank, world_size)
    """,
    "a running offset": """
        def deal(x, devices):
            each, start, out = len(x) // len(devices), 0, []  # here
            for device in devices:
                out.append(x[start : start + each].to(device))
                start += each
            return out
    """,
    "a name with `backward` in it": """
        def backward_window(x, rank, world_size):
            each = len(x) // world_size  # here
            return x[rank * each : (rank + 1) * each]
    """,
    "a declared loss of other data": """
        def shares(x, other, rank, world_size):
            batches = other.batch(8, drop_remainder=True)
            each = len(x) // world_size  # here
            return x[rank * each : (rank + 1) * each], batches
    """,
    **{
        f"bounds in {text}": f"""
            def split(examples):
                each = examples // jax.process_count()  # here
                start = jax.process_index() * each
                return load(split={text})
        """
        for text in (
            'f"train[{start}:{start + each}]"',
            '"train[{}:{}]".format(start, start + each)',
            '"train[%d:%d]" % (start, start + each)',
        )
    },
}

# Each goes before `each = len(x) // world_size`.
PRECAUTIONS = [
    "assert len(x) % world_size == 0",
    "if x.shape[0] % world_size: raise ValueError",
    "if torch.remainder(len(x), world_size) != 0: return x",
    "x = np.pad(x, (0, -len(x) % world_size))",
    "x = x + [0] * (math.ceil(len(x) / world_size) * world_size - len(x))",
    "x = library.pad_to_multiple(x, world_size)",
    "library.ensure_divisibility(len(x), world_size)",
    "chex.assert_is_divisible(len(x), world_size)",
    "x = torch.cat([x] * world_size)",
    "x = x.repeat(world_size, 1)",
    "x = library.all_gather(x)",
    "x = loader.batch(8, drop_remainder=True)",
    "assert len(x) // world_size * world_size == len(x)",
    "assert (len(x) / world_size).is_integer()",
    "while len(x) % world_size: x.append(0)",
    "if strict: assert not len(x) % world_size",
]

SOUND = {
    "a batch that divides by the mesh, and so by the hosts": """
        def local(rows, batch, mesh):
            assert batch % mesh.size == 0
            each = batch // jax.process_count()
            return rows[jax.process_index() * each : (jax.process_index() + 1) * each]
    """,
    "data that is made as long as the shares": """
        def share(total, rank, world_size):
            each = total // world_size
            return torch.randn(world_size * each, 20)[rank * each : (rank + 1) * each]
    """,
    "a weight by its heads, of which a rank takes some": """
        def share(weight, rank, world_size, num_heads):
            assert num_heads % world_size == 0
            each = weight.shape[0] // num_heads
            first = rank * (num_heads // world_size)
            return weight[first * each : (first + num_heads // world_size) * each]
    """,
    "files by the count that wrote them": """
        def share(files, rank, saved_world_size):
            each = len(files) // saved_world_size
            return files[rank * each : (rank + 1) * each]
    """,
    "chunk, which rounds up": """
        def share(x, rank, world_size):
            return x.chunk(world_size)[rank], x.tensor_split(world_size)[rank]
    """,
    "the last rank takes the rest": """
        def share(x, rank, world_size):
            each = len(x) // world_size
            end = len(x) if rank == world_size - 1 else (rank + 1) * each
            return x[rank * each : end]
    """,
    "the last slice is open": """
        def share(x, rank, world_size):
            each = len(x) // world_size
            if rank + 1 == world_size:
                return x[rank * each :]
            return x[rank * each : (rank + 1) * each]
    """,
    "the last share is longer": """
        def share(x, rank, world_size):
            each = x.size(0) // world_size
            start = rank * each
            if rank == world_size - 1:
                each = x.size(0) - start
            return x.narrow(0, start, each)
    """,
    "the last edge is the length": """
        def share(x, rank, world_size):
            edges = [i * (len(x) // world_size) for i in range(world_size)] + [len(x)]
            return x[edges[rank] : edges[rank + 1]]
    """,
    "the remainder is spread": """
        def share(x, rank, world_size):
            each, extra = divmod(len(x), world_size)
            start = rank * each + min(rank, extra)
            return x[start : start + each + (rank < extra)]
    """,
    "the rest is subtracted": """
        def shares(x, world_size):
            each = len(x) // world_size
            rest = len(x) - each * world_size
            return [x[i * each : (i + 1) * each] for i in range(world_size)], rest
    """,
    "the tail is kept": """
        def total(x):
            n = jax.device_count()
            even = len(x) // n * n
            return jax.pmap(jnp.sum)(x[:even].reshape(n, -1)).sum() + x[even:].sum()
    """,
    "the trimmed tail is kept": """
        def parts(x, world_size):
            even = len(x) - len(x) % world_size
            return x[:even], x[even:]
    """,
    "balanced bounds": """
        def share(x, rank, world_size):
            return x[rank * len(x) // world_size : (rank + 1) * len(x) // world_size]
    """,
    "rounding up": """
        def shares(x, r, world_size):
            a = (len(x) + world_size - 1) // world_size
            b = -(-len(x) // world_size)
            c = (len(x) - 1) // world_size + 1
            d = int(math.ceil(len(x) / world_size))
            return x[r * a : r * a + a], x[r * b : r * b + b], x[r * c : r * c + c], x[r * d : r * d + d]
    """,
    "padding is taken off": """
        def unpad(y, length, world_size):
            padding = (world_size - length % world_size) % world_size
            return y[:-padding]
    """,
    "a declared drop": """
        class Sampler:
            def __init__(self, rank, world_size, drop_last=True):
                self.rank, self.world_size, self.drop_last = rank, world_size, drop_last

            def share(self, x):
                each = len(x) // self.world_size
                return x[self.rank * each : (self.rank + 1) * each]
    """,
    "a name that declares it": """
        def truncate_to_multiple(x, num_devices):
            return x[: len(x) // num_devices * num_devices]
    """,
    "a docstring that declares it": """
        def share(x, rank, world_size):
            "Equal shares; the remainder is dropped."
            each = len(x) // world_size
            return x[rank * each : (rank + 1) * each]
    """,
    "a guard in a helper": """
        def exactly(a, b):
            if a % b:
                raise ValueError
            return a // b

        def share(x, rank, world_size):
            each = exactly(len(x), world_size)
            return x[rank * each : (rank + 1) * each]
    """,
    "a guard in the parent's constructor": """
        class Base:
            def __init__(self, config):
                assert config.seq_len % config.cp_size == 0

        class Splitter(Base):
            def __init__(self, config):
                super().__init__(config)
                self.config = config

            def split(self, x, rank):
                each = x.shape[1] // self.config.cp_size
                return x[:, rank * each : (rank + 1) * each]
    """,
    "a guard in the only caller": """
        def _share(x, rank, world_size):
            each = len(x) // world_size
            return x[rank * each : (rank + 1) * each]

        def shares(x, n):
            assert len(x) % n == 0
            return [_share(x, rank, n) for rank in range(n)]
    """,
    "a reshape refuses": """
        def stack(x, y, num_devices):
            each = len(x) // num_devices
            return x.reshape(num_devices, each), y[: each * num_devices]
    """,
    "every step is taken": """
        def chunks(x, world_size):
            each = len(x) // world_size
            return [x[at : at + each] for at in range(0, len(x), each)]
    """,
    "a literal that divides": """
        def shares():
            x, n = np.arange(24), jax.device_count()
            each = len(x) // n
            return [x[i * each : (i + 1) * each] for i in range(n)]
    """,
    "groups of ranks": """
        def group(ranks, rank, world_size, tp_size):
            groups, mine = world_size // tp_size, rank // tp_size
            return ranks[mine * tp_size : (mine + 1) * tp_size], ranks[: groups * tp_size]
    """,
    "whole batches": """
        def batches(x, batch_size):
            step = batch_size * jax.device_count()
            return x[: len(x) // step * step]
    """,
    "heads": """
        def heads(weight, config, rank, tp_size):
            each = config.num_heads // tp_size
            return weight[rank * each : (rank + 1) * each]
    """,
    "the width of a model": """
        def filters(config, weight, rank, cp_size):
            each = config.d_model // cp_size
            return weight[rank * each : (rank + 1) * each]
    """,
    "buffers for a gather": """
        def mine(x, peers, rank, world_size):
            buffers = [torch.empty_like(x) for _ in peers]
            dist.all_gather(buffers, x)
            whole = torch.cat(buffers)
            each = whole.size(0) // world_size
            return whole.narrow(0, rank * each, each)
    """,
    "devices that are dealt out": """
        def mine(gpus, rank, world_size):
            if not gpus:
                gpus = visible()
            each = len(gpus) // world_size
            return gpus[rank * each : (rank + 1) * each]
    """,
    "no slice": """
        def rate(x, world_size):
            return np.zeros(len(x) // world_size), x[len(x) // world_size]
    """,
    "no count": """
        def windows(x, shard_size):
            return x[: len(x) // shard_size * shard_size]
    """,
    "a sample": """
        def example(x):
            return x[: len(x) // jax.device_count()]
    """,
    "a loss that an option asks for": """
        class Reader:
            def share(self, x, rank, world_size):
                if self.drop_last:
                    x = x[: len(x) // world_size * world_size]
                return x[rank::world_size]
    """,
    "a loop's step": """
        def batches(x, size, world_size):
            step = size - size % world_size
            return [x[at : at + step] for at in range(0, len(x), step)]
    """,
    "the gradient of a gather": """
        class Gather(torch.autograd.Function):
            def forward(ctx, x):
                return all_gather(x)

            def backward(ctx, grad):
                each = len(grad) // dist.get_world_size()
                return grad[dist.get_rank() * each : (dist.get_rank() + 1) * each]
    """,
}


@pytest.mark.parametrize("name", LOSSY)
def test_points_at_the_division_that_loses_a_remainder(sources, name):
    code = sources(LOSSY[name])
    assert code.suspected() == code.marked() != []
    assert code.evidence()[0].kind is Kind.DROPPED_TOKENS


@pytest.mark.parametrize("precaution", PRECAUTIONS)
def test_a_precaution_before_the_division_is_enough(sources, precaution):
    template = """
        def share(x, rank, world_size, strict):
            {}
            each = len(x) // world_size
            return x[rank * each : (rank + 1) * each]
    """
    assert len(sources(template.format("pass")).suspected()) == 1
    assert sources(template.format(precaution)).suspected() == []


@pytest.mark.parametrize("name", SOUND)
def test_sound_code_passes(sources, name):
    assert sources(SOUND[name]).suspected() == []


@pytest.mark.parametrize(
    ("prelude", "each", "take"),
    list(
        itertools.product(
            ["pass", "x = x + [None] * (-len(x) % world_size)"],
            ["len(x) // world_size", "int(len(x) / world_size)", "-(-len(x) // world_size)"],
            [
                "x[rank * each : rank * each + each]",
                "x[rank::world_size][:each]",
                "x[rank * each : None if rank == world_size - 1 else (rank + 1) * each]",
                "list(itertools.islice(x, rank * each, (rank + 1) * each))",
            ],
        )
    ),
)
def test_the_rule_agrees_with_running_the_code(sources, prelude, each, take):
    text = f"def share(x, rank, world_size):\n    {prelude}\n    each = {each}\n    return {take}\n"
    scope = {"itertools": itertools}
    exec(text, scope)
    kept = {item for rank in range(4) for item in scope["share"](list(range(10)), rank, 4)}
    assert bool(sources(text).suspected()) == (not kept >= set(range(10)))


def test_follows_index_lists_into_another_file(sources):
    code = sources(
        """
        from pieces import positions

        def take(tokens, offsets, cp_rank, cp_size):
            widths = torch.diff(offsets) // (2 * cp_size)  # here
            keep = []
            for start, width in zip(offsets.tolist(), widths.tolist()):
                keep += positions(start + cp_rank * width, width)
            return tokens[torch.tensor(keep)]
        """,
        pieces="""
        def positions(first, width):
            return [*range(first, first + width)]
        """,
    )
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(("name", "suspected"), [("test_share", 0), ("share", 1)])
def test_a_test_may_cut_up_its_own_data(sources, name, suspected):
    code = sources(
        "",
        test_module=f"""
        def {name}(tokens, rank, world_size):
            each = len(tokens) // world_size
            return check(tokens[rank * each : (rank + 1) * each])
        """,
    )
    assert len(code.suspected()) == suspected


def test_a_tests_helper_may_divide_a_length_of_its_own(sources):
    helper = """
        def share(tokens, rank, world_size):
            each = 64 // world_size
            return tokens[rank * each : (rank + 1) * each]
    """
    assert [len(sources(helper, path).evidence((1, 3))) for path in ("test_it.py", "module.py")] == [0, 1]


@pytest.mark.parametrize(
    ("caller", "suspected"),
    [
        ({"test_it": "test_share"}, 0),
        ({"test_it": "main"}, 1),
        ({"test_it": "test_share", "train": "main"}, 1),
    ],
)
def test_a_helper_that_only_tests_call_divides_data_of_their_choice(sources, caller, suspected):
    call = "from tests.helpers import share\ndef {}(x): share(x, dist.get_rank(), dist.get_world_size())"
    files = {path: call.format(name) for path, name in caller.items()}
    assert len(sources(LOSSY["a list"], "tests/helpers.py", **files).evidence()) == suspected


def test_a_test_that_passes_round_numbers_is_no_guard(sources):
    code = sources(
        LOSSY["a list"],
        test_module="""
        from module import share

        def test_share():
            assert share(list(range(8 * jax.device_count())), 0, jax.device_count())
        """,
    )
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "branch",
    [
        'if layout == "padded":\n        return padded(x, rank, cp_size)\n    if True:',
        'if layout == "padded":\n        x = padded(x, rank, cp_size)\n    else:',
        'if layout == "padded":\n        y = padded(x, rank, cp_size)\n    if layout == "packed":',
        'match layout:\n      case "padded":\n        x = padded(x, rank, cp_size)\n      case _:',
    ],
)
def test_a_guard_in_a_sibling_branch_is_named_and_protects_nothing(sources, branch):
    code = sources(f"""
def padded(x, rank, cp_size):
    assert len(x) % cp_size == 0
    return x.chunk(cp_size)[rank]

def split(x, layout, rank, cp_size):
    {branch}
        each = len(x) // cp_size  # here
        return x[rank * each : (rank + 1) * each]
""")
    (found,) = code.evidence()
    assert code.suspected() == code.marked()
    assert found.sibling == "A sibling branch has the guard in `padded` (line 7); this branch does not."
    assert "sibling" not in found.message


def test_a_guard_in_a_sibling_function_is_named(sources):
    code = sources("""
        def packed(x, rank, cp_size):
            each = len(x) // cp_size  # here
            return x[rank * each : (rank + 1) * each]

        def padded(x, rank, cp_size):
            each = x.shape[1] // cp_size
            if x.shape[1] % cp_size:
                raise ValueError
            return x[:, rank * each : (rank + 1) * each]
    """)
    assert code.suspected() == code.marked()
    assert code.evidence()[0].sibling == "Its sibling `padded` has the guard (line 12)."


CHECKED = """
def ensure_divisibility(n, parts):
    assert n % parts == 0
def share(x, rank, world_size):
    ensure_divisibility(len(x), world_size)
    each = len(x) // world_size
    return x[rank * each : (rank + 1) * each]
"""


@pytest.mark.parametrize(
    "callers",
    [
        "".join(
            f"def {a}(x, r, n):\n    return {b}(x, r, n)\n"
            for a, b in zip("abcd", ["share", *"abc"], strict=True)
        ),
        "def a(x, n, on):\n    if on: b(x, n, on)\ndef b(x, n, on):\n    if not on: share(x, x.rank, n)",
    ],
    ids=["too deep to read", "on a path that no run takes"],
)
def test_a_check_counts_wherever_its_function_is_called_from(sources, callers):
    assert sources(CHECKED + callers).suspected() == []


def test_a_share_that_is_gathered_into_the_whole_must_divide(sources):
    code = sources("""
        def gather(x, rank, world_size):
            each = len(x) // world_size
            dist.all_gather_into_tensor(x, x[rank * each : (rank + 1) * each].contiguous())
    """)
    assert code.suspected() == []
