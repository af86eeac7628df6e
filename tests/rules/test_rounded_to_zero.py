import textwrap

import pytest

from bot.model import Kind, Level


def plan(body):
    head = "LIMIT = 2**24\ndef plan(x, cost, wanted, loader, verbose):\n    n = jax.device_count()\n"
    return head + textwrap.indent(textwrap.dedent(body), "    ")


@pytest.mark.parametrize(
    "body",
    [
        "batch_size = LIMIT // cost\nbatch_size -= batch_size % n  # here\nreturn batch_size",
        "rows = LIMIT // cost // n * n  # here\nreturn loader(x, batch_size=rows)",
        "rows = n * (min(wanted, int(LIMIT / cost)) // n)  # here\nreturn range(0, len(x), rows)",
        "rows = LIMIT // cost // n * n  # here\nreturn len(x) // rows",
        "batch = LIMIT // cost // n * n  # here\nreturn batch",
        """
        if wanted is None:
            wanted = LIMIT // cost
            wanted -= wanted % n  # here
        if wanted % n != 0:
            print("uneven")
        return loader(x, batch_size=wanted)
        """,
    ],
)
def test_a_budget_that_can_round_down_to_nothing_is_suspected(sources, body):
    code = sources(plan(body))
    assert code.suspected() == code.marked()
    assert [each.kind for each in code.evidence()] == [Kind.INDIVISIBLE]


@pytest.mark.parametrize(
    "body",
    [
        "batch = LIMIT // cost\nreturn max(batch - batch % n, n)",
        "batch = max(LIMIT // cost, n)\nreturn batch - batch % n",
        "batch = max(1, LIMIT // cost // n) * n\nreturn batch",
        "batch = LIMIT // cost // n * n or n\nreturn batch",
        "batch = LIMIT // cost // n * n\nassert batch > 0\nreturn batch",
        "batch = LIMIT // cost // n * n\nif not batch:\n    raise MemoryError\nreturn batch",
        "batch = LIMIT // cost\nif batch >= n:\n    batch -= batch % n\nreturn batch",
        "batch = (LIMIT // cost + n - 1) // n * n\nreturn batch",
        "batch = LIMIT // cost // 8 * 8\nreturn batch",
        "batch = wanted // n * n\nreturn batch",
        "batch = wanted // 2 // n * n\nreturn batch",
        "num_batch = len(x) // wanted // n * n\nreturn num_batch",
    ],
)
def test_a_floor_a_check_a_given_size_and_a_number_of_batches_pass(sources, body):
    assert sources(plan(body)).suspected() == []


def test_a_helper_is_reported_once_on_its_own_line(sources):
    helper = """
def fit(cost, world_size):
    batch_size = 4096 // cost
    return batch_size - batch_size % world_size  # here
"""
    code = sources(plan("return loader(x, batch_size=fit(cost, n))") + helper)
    assert code.suspected() == code.marked()


def test_a_floor_in_every_caller_passes(sources):
    helper = "\ndef fit(cost, n_gpus):\n    batch = 4096 // cost // n_gpus * n_gpus\n    return batch\n"
    assert sources(plan("return loader(x, batch_size=max(fit(cost, n), n))") + helper).suspected() == []


def test_a_refusal_by_the_code_that_gets_the_size_is_no_guard(sources):
    loader = "\ndef load(batch_size):\n    if batch_size <= 0:\n        raise ValueError\n"
    code = sources(plan("load(LIMIT // cost // n * n)  # here") + loader)
    assert code.suspected() == code.marked()


def test_a_review_warns_and_offers_no_other_budget(repo):
    body = "batch_size = min(6, 4097 // cost) // n * n\nreturn batch_size"
    repo.write({"plans.py": f"import jax\n{plan(body)}\n"})
    (found,) = repo.report("plans.py").findings
    assert (found.level, found.line, found.fix) == (Level.WARNING, 5, None)
    assert found.message.startswith("a size may round down to 0\n")
