import pytest

LOSS = """
class Decorrelation{name}({base}):
    {decorator}
    def forward(self, a, b, labels):
        cross = {value}
        if dist.is_initialized():
            {reduce}  # here
        return {result}

    def summed(self, cross):
        with torch.no_grad():
            dist.all_reduce(cross)
"""
FAULTY = {"name": "Loss", "base": "torch.nn.Module", "decorator": "", "value": "a.T @ b"}
FAULTY |= {"reduce": "dist.all_reduce(cross)", "result": "cross.pow(2).sum()"}


@pytest.mark.parametrize(
    "change", [{}, {"value": "self.norm(a).cos().sum(0)"}, {"name": "", "base": "_Loss"}]
)
def test_a_loss_that_is_computed_from_a_reduced_tensor_is_suspected(sources, change):
    code = sources(LOSS.format(**FAULTY | change))
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "change",
    [
        {"reduce": "cross = dist.nn.all_reduce(cross)"},
        {"reduce": "self.summed(cross)"},
        {"value": "(a.T @ b).detach()"},
        {"value": "(a > 0).sum()"},
        {"value": "labels.sum()"},
        {"value": "(teacher_sum := a.exp().sum())"},
        {"value": "torch.tensor([len(a)])"},
        {"result": "a.sum(), cross.detach()"},
        {"result": "cross"},
        {"decorator": "@torch.no_grad()"},
        {"base": "torch.autograd.Function"},
        {"name": "Layer"},
    ],
)
def test_a_reduction_that_needs_no_gradient_is_not(sources, change):
    assert sources(LOSS.format(**FAULTY | change)).suspected() == []
