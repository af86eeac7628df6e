import pytest

WRAP = "if args.distributed: model = DDP(model)"
TRAIN = "from torch.nn.parallel import DistributedDataParallel as DDP\ndef train(model, x, args):\n"


@pytest.mark.parametrize(
    ("start", "body"),
    [
        (WRAP, "model.module(x).sum().backward()  # here"),
        (WRAP, "loss = model.module.loss(x)  # here\nwith torch.no_grad(): model(x)\nloss.backward()"),
        ("inner = model.module if isinstance(model, DDP) else model", "inner(x).backward()  # here"),
    ],
)
def test_a_loss_from_the_inner_model_is_suspected(code_with, start, body):
    code = code_with(TRAIN, start, body)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    ("start", "body"),
    [
        (WRAP, "model.module.loss(model(x)).backward()"),
        ("model = DDP(model)", "(model(x) + model.module.penalty(x)).backward()"),
        (WRAP, "with torch.no_grad(): y = model.module(x)\nargs.student(y).backward()"),
        (WRAP, "args.student(model.module(x).detach()).backward()"),
        (WRAP, "model.module(x).backward()\nfor each in model.parameters(): dist.all_reduce(each.grad)"),
        (WRAP, "model.module.loss((model if args.own else args.other)(x)).backward()"),
        ("model = args.engine", "model.module(x).backward()"),
    ],
)
def test_one_whose_gradients_are_reduced_or_not_wanted_is_not(code_with, start, body):
    assert code_with(TRAIN, start, body).suspected() == []
