import textwrap

import pytest

from bot.model import Kind

ENTRY = """
import accelerate, contextlib, deepspeed, elsewhere, ignite.distributed as idist, lightning, logging
import torchtune, transformers
from megatron.training import initialize_megatron
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

def run(local_rank, model, x, args):
    dist.init_process_group({join})
    device = {device}  # here
{body}
"""
OBJECTS = "dist.all_gather_object([None], 1)"


def entry(body=OBJECTS, join='"nccl"', device='torch.device("cuda", local_rank)'):
    return ENTRY.format(join=join, device=device, body=textwrap.indent(body, "    "))


UNBOUND = [
    entry(),
    *(
        entry(body)
        for body in (
            "dist.broadcast_object_list([1])",
            "dist.barrier()",
            "x.cuda()",
            'x.to("cuda")',
            'torch.ones(1, device=torch.device("cuda" if torch.cuda.is_available() else "cpu"))',
            "x.to(torch.cuda.current_device())",
            "torch.cuda.synchronize()",
            f"torch.set_default_device(device)\n{OBJECTS}",
            f"torch.nn.parallel.DistributedDataParallel(model.to(device), device_ids=[device])\n{OBJECTS}",
            f"with torch.cuda.device(device):\n    x.cuda()\n{OBJECTS}",
            f"{OBJECTS}\ntorch.cuda.set_device(device)",
            f'os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"\n{OBJECTS}',
            f"print(device)\nlogging.info(device)\nelsewhere.seed(local_rank)\n{OBJECTS}",
            'model.to(device)\nfully_shard(model, mesh=init_device_mesh("cuda", (4,)))',
        )
    ),
    *(
        entry(join=join)
        for join in (
            "",
            "backend=dist.Backend.NCCL",
            '"nccl" if torch.cuda.is_available() else "gloo"',
            'args.backend or "nccl"',
            '"nccl", device_id=args.device',
        )
    ),
    entry("x.cuda()", join='"cpu:gloo,cuda:nccl"'),
    entry(join='"nccl", rank=args.node * 8 + x', device='f"cuda:{x}"'),
    *(
        entry(device=device)
        for device in (
            'f"cuda:{local_rank}"',
            '"cuda:%d" % args.local_rank',
            '"cuda:" + str(local_rank)',
            '"cuda:{}".format(os.environ.get("LOCAL_RANK", "0"))',
            'torch.device(int(os.environ["LOCAL_RANK"]))',
            "torch.device(dist.get_rank() % torch.cuda.device_count())",
            "model.to(local_rank)",
            "model.cuda(args.gpus[local_rank])",
        )
    ),
]
BOUND = [
    *(
        entry(f"{binding}\n{OBJECTS}")
        for binding in (
            "torch.cuda.set_device(device)",
            'if device.type == "cuda":\n    torch.cuda.set_device(local_rank)',
            "torch.accelerator.set_device_index(local_rank)",
            "torch.get_device_module(device).set_device(device)",
            "contextlib.ExitStack().enter_context(torch.cuda.device(device))",
            "torch.cuda.device(device).__enter__()",
            'os.environ["CUDA_VISIBLE_DEVICES"] = str(local_rank)',
            "os.environ.update(CUDA_VISIBLE_DEVICES=str(local_rank))",
            'init_device_mesh("cuda", (4,))',
            "fully_shard(model)",
            "accelerate.Accelerator()",
            "lightning.Fabric().launch()",
            "deepspeed.initialize(model=model)",
            "initialize_megatron()",
            'torchtune.utils.get_device("cuda")',
            "transformers.TrainingArguments()",
            'idist.initialize("nccl")',
            "elsewhere.prepare(device)",
            "args.engine.start({'on': device})",
            "elsewhere.setup(local_rank)",
            "dist.barrier()\ntorch.cuda.set_device(device)",
        )
    ),
    *(
        entry(body)
        for body in (
            f"with torch.cuda.device(device):\n    {OBJECTS}",
            f"with torch.accelerator.device_index(local_rank):\n    {OBJECTS}",
            "dist.all_reduce(x.to(device))\ntorch.cuda.synchronize(device)",
            "dist.barrier(device_ids=[local_rank])",
            "dist.broadcast_object_list([1], device=device)",
            'dist.all_gather_object([None], 1, group=dist.new_group(backend="gloo"))',
            "if local_rank == 0:\n    x.cuda()",
            'x.to(device if args.many else "cuda")',
            'with torch.autocast("cuda"):\n    print(torch.cuda.current_device())',
        )
    ),
    entry(join='"gloo"'),
    entry("torch.cuda.set_device(device)", join='"nccl", timeout=model.cuda()(x)'),
    entry(join="rank=0, world_size=1"),
    entry(join="args.backend"),
    entry(join='"cpu:gloo,cuda:nccl"'),
    entry("dist.barrier()", join='"nccl", device_id=args.device'),
    entry(device='torch.device("cuda")'),
    entry(device='torch.device("xpu", local_rank)'),
    entry() + "\ntorch.cuda.set_device(int(os.environ['LOCAL_RANK']))",
    entry() + "\ndef main(rank):\n    torch.cuda.set_device(rank)\n    run(rank, 1, 2, 3)",
    entry() + "\ndef main(rank):\n    with torch.cuda.device(rank):\n        run(rank, 1, 2, 3)",
    entry(f"with on(device):\n    {OBJECTS}")
    + "\n@contextlib.contextmanager\ndef on(device):\n    with torch.cuda.device(device):\n        yield",
    entry(f"with on(device):\n    {OBJECTS}")
    + "\n@contextmanager\ndef on(device):\n    with torch.cuda.device(device):\n        yield from [device]",
]


@pytest.mark.parametrize("text", UNBOUND, ids=range(len(UNBOUND)))
def test_points_at_the_device_that_is_not_made_current(sources, text):
    code = sources(text)
    assert code.suspected() == code.marked(), text
    assert code.evidence()[0].kind is Kind.DEVICE_BINDING


@pytest.mark.parametrize("text", BOUND, ids=range(len(BOUND)))
def test_a_device_that_is_bound_or_never_relied_on_passes(sources, text):
    assert sources(text).suspected() == [], text


SCRIPT = """
    from parts import join, own_device, totals

    def main(slot):
        join()
        device = own_device(slot)  # here
        totals(torch.ones(1, device=device))
        dist.barrier()

    if __name__ == "__main__":
        main(int(os.environ["LOCAL_RANK"]))
"""
PARTS = """
    def join():
        dist.init_process_group("nccl")

    def own_device(local_rank):
        {}
        return torch.device("cpu" if not torch.cuda.is_available() else f"cuda:{{local_rank}}")

    def totals(x):
        dist.all_gather_object([None], x)
"""


def test_follows_the_join_the_device_and_the_use_into_another_file(sources):
    code = sources(SCRIPT, parts=PARTS.format("pass"))
    assert code.suspected() == code.marked()
    assert "before `all_gather_object` (parts.py:14)" in code.evidence()[0].message
    assert sources(SCRIPT, parts=PARTS.format("torch.cuda.set_device(local_rank)")).suspected() == []


def test_a_caller_in_another_file_may_bind(sources):
    caller = "from module import run\ntorch.cuda.set_device(1)\nrun(1, 2, 3, 4)"
    assert sources(entry(), launch=caller).suspected() == []


def test_the_methods_of_a_class_are_one_entry_point(sources):
    text = """
        class Trainer:
            def __init__(self, rank):
                dist.init_process_group("nccl")
                self.device = torch.device("cuda", rank)  # here
            def fit(self):
                dist.barrier()
            def test(self, x):
                x.cuda()
    """
    assert sources(text).suspected() == sources(text).marked()
    for binder in ("torch.cuda.set_device", "self.backend.setup_device"):
        assert sources(f"{text}        def prepare(self): {binder}(self.device)").suspected() == []


NODES = "# torchrun --nnodes=2\n"


@pytest.mark.parametrize(
    "text",
    [
        NODES + "torch.cuda.set_device(dist.get_rank())  # here",
        NODES
        + "def f(model):\n    rank = int(os.environ['RANK'])\n    model.to(rank)  # here\n    x.to(rank)",
        NODES + "def on(n):\n    return f'cuda:{n}'\ndef f():\n    return on(dist.get_rank())  # here",
        "local = os.getenv('LOCAL_RANK')\ndevice = torch.device('cuda', dist.get_rank())  # here",
        NODES + "torch.npu.set_device(int(os.environ['RANK']))  # here",
        "def f(gpu, args):\n    torch.cuda.set_device(args.node_rank * args.gpus + gpu)  # here",
    ],
)
def test_a_global_rank_is_no_device_index_on_several_nodes(sources, text):
    code = sources(text)
    assert code.suspected() == code.marked()
    assert "global rank" in code.evidence()[0].message
    assert code.evidence()[0].by_global_rank


def test_a_launch_script_shows_that_there_are_several_nodes(sources):
    text = "torch.cuda.set_device(dist.get_rank())  # here"
    assert sources(text).suspected() == []
    code = sources(text)
    code.files["job.sh"] = "#SBATCH --nodes=4\nsrun python module.py"
    code.paths |= {"job.sh"}
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "text",
    [
        NODES + "torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())",
        NODES + "torch.cuda.set_device(int(os.environ.get('LOCAL_RANK', dist.get_rank())))",
        NODES + "def f(node):\n    torch.cuda.set_device(dist.get_rank(node))",
        NODES + "def f(rank):\n    torch.cuda.set_device(rank)\ntorch.multiprocessing.spawn(f)",
        "# torchrun --nnodes=1\ntorch.cuda.set_device(dist.get_rank())",
        "def f(graph):\n    torch.ones(graph.num_nodes, device=dist.get_rank())",
    ],
)
def test_a_local_index_or_a_single_node_passes(sources, text):
    assert sources(text).suspected() == []
