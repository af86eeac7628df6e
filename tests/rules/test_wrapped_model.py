import pytest

WRAP = """
from torch.nn.parallel import DistributedDataParallel as DDP
def train(model, args, rank):
    if args.distributed:
        model = DDP(model)
"""
PREPARE = """
def train(model, frozen, loader, accelerator, args):
    optimizer = torch.optim.SGD(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
"""
HELPERS = """
def unwrapped(model):
    return model.module if hasattr(model, "module") else model
def save(model):
    return model.config  # here
"""


@pytest.mark.parametrize(
    ("start", "body"),
    [
        (WRAP, "model.generate()  # here"),
        (WRAP, "return model[0]  # here"),
        (WRAP, "for layer in model: pass  # here"),
        (WRAP, "torch.compile(model.to(rank)).eval().encoder  # here"),
        (WRAP, "if rank == 0 and args.multi_scale: save(model)"),
        (WRAP.replace("args.distributed", "rank != -1"), "if rank in (-1, 0): model.config  # here"),
        (WRAP.replace("DDP(model)", "torch.nn.DataParallel(model)"), "model.device  # here"),
        (WRAP, "try: model.config  # here\nexcept KeyboardInterrupt: pass\nexcept Exception: raise"),
        (WRAP, "model.config  # here\nmodel.encoder"),
        (PREPARE, "model.config  # here"),
        (PREPARE, "frozen = accelerator.prepare(frozen)\nfrozen.train()\nfrozen.dtype  # here"),
    ],
)
def test_what_the_wrapper_lacks_is_suspected(code_with, start, body):
    code = code_with(start, body, end=HELPERS * ("save" in body))
    assert code.suspected() == code.marked() != []


@pytest.mark.parametrize(
    ("start", "body"),
    [
        (WRAP, "model.train(); model.device; model.no_sync(); model.module.config; model(args).loss"),
        (WRAP, "(model.module if args.distributed else model).config"),
        (WRAP, "unwrapped(model).config; save"),
        (WRAP, "if not args.distributed: model.config"),
        (WRAP, "if args.export:\n    assert args.one and not args.distributed\n    model.config"),
        (WRAP, "if args['mode'] == 'fsdp': model.config"),
        (WRAP, "getattr(model, 'config', None); getattr(model, 'module', model).config"),
        (WRAP, "if args.gpus < 2: model.config"),
        (WRAP, "if not isinstance(model, DDP): model.config"),
        (WRAP, "hasattr(model, 'config') and model.config"),
        (WRAP, "try: model.config\nexcept AttributeError: pass"),
        (WRAP, "    model.config = model.module.config\nmodel.config"),
        (WRAP, "model.config = args\nmodel.config"),
        (WRAP, "    is_plain = False\nelse: is_plain = True\nif is_plain: model.config"),
        (WRAP.replace("if args.distributed", "with args"), "model.config"),
        (PREPARE, "accelerator.unwrap_model(model).config; optimizer.step(); loader.dataset; loader[0]"),
        (PREPARE, "accelerator.prepare(frozen).config"),
        (
            PREPARE,
            "frozen.train()\nif args.both: frozen = accelerator.prepare(frozen)\nargs.both or frozen.dtype",
        ),
    ],
)
def test_an_unwrapped_or_guarded_use_is_not(code_with, start, body):
    assert code_with(start, body, end=HELPERS * ("save" in body)).suspected() == []


def test_a_method_uses_what_the_constructor_has_wrapped(sources):
    code = sources("""
        class Trainer:
            def __init__(self, model, size):
                self.model = torch.nn.parallel.DistributedDataParallel(model) if size > 1 else model
            def sample(self):
                return self.model.generate()  # here
    """)
    (found,) = code.evidence()
    assert code.suspected() == code.marked()
    assert "made at module.py:8, and that has no attribute `generate`" in found.message


def test_a_script_for_fsdp_gets_a_wrapper_that_passes_attributes_on(sources):
    assert sources(PREPARE + "    model.config", "train_fsdp.py").suspected() == []


def test_a_large_model_does_not_use_up_the_calls_that_are_followed(sources):
    layers = "".join(f"        self.layer_{n} = Layer(size, {n})\n" for n in range(400))
    code = sources(f"""
class Layer:
    def __init__(self, size, n): self.weight = torch.ones(size, size * n)
class Net:
    def __init__(self, size):
{layers}
def build(args):
    return Net(args.size)
def train(model):
    model.generate()  # here
def main(args):
    model = build(args)
    if args.distributed:
        model = torch.nn.parallel.DistributedDataParallel(model)
    train(model)
""")
    assert code.suspected() == code.marked()
