"""Training on several devices beside one device's, with real PyTorch ranks and JAX."""

import pytest

from bot.model import Level, Verdict
from bot.render import FORMATS
from tests.conftest import case_repo
from tests.projects import places, review


@pytest.fixture(scope="module")
def reports(request, tmp_path_factory):
    """Reviews the cases that this run's tests ask about, as each takes seconds."""
    cases = (
        each for each in request.session.items if each.module is request.module and hasattr(each, "callspec")
    )
    names = {each.callspec.params.get("name") for each in cases} - {None}
    loops = {name for name in names if name.startswith("loop")}
    parts = ("training", "test_loops.py", loops), ("training_jax", "test_steps.py", names - loops)
    return [
        case_repo(tmp_path_factory.mktemp(case), case).report(
            *(f"{file}::test_{name}" for name in sorted(own)), "--counts", "1,2"
        )
        for case, file, own in parts
        if own
    ]


def of(name, items, tests):
    return [each for each in items if any(test.endswith(name) for test in tests(each))]


def findings(reports, name):
    return of(name, (each for report in reports for each in report.findings), lambda each: each.tests)


def runs(reports, name):
    return of(name, (each for report in reports for each in report.training), lambda each: [each.test])


@pytest.mark.parametrize(
    "name",
    [
        "loop[dropout_and_batch_norm]",
        pytest.param("loop[noise_as_target]", marks=pytest.mark.slow),
        pytest.param("loop[draws_in_the_model]", marks=pytest.mark.slow),
        pytest.param("loop[one_hot_inputs]", marks=pytest.mark.slow),
        pytest.param("loop[time_first]", marks=pytest.mark.slow),
        pytest.param("loop[crops_for_a_teacher]", marks=pytest.mark.slow),
        pytest.param("loop[pairs_from_the_loader]", marks=pytest.mark.slow),
        pytest.param("loop[gathered_negatives]", marks=pytest.mark.slow),
        pytest.param("loop[schedule_by_own_steps]", marks=pytest.mark.slow),
        pytest.param("loop[cycled_momentum]", marks=pytest.mark.slow),
        pytest.param("loop[plateau_of_all_ranks]", marks=pytest.mark.slow),
        "loop[fsdp_and_tensor_parallel]",
        pytest.param("loop[shards_by_hand]", marks=pytest.mark.slow),
        pytest.param("loop[two_optimizers]", marks=pytest.mark.slow),
        pytest.param("loop[overflow_on_every_count]", marks=pytest.mark.slow),
        pytest.param("loop[overflow_in_a_fused_step]", marks=pytest.mark.slow),
        pytest.param("loop[unusual_calls]", marks=pytest.mark.slow),
        pytest.param("loop[window_of_counted_targets]", marks=pytest.mark.slow),
        pytest.param("loop[uneven_inputs_under_join]", marks=pytest.mark.slow),
        pytest.param("loop[two_views]", marks=pytest.mark.slow),
        pytest.param("loop[preference_pairs]", marks=pytest.mark.slow),
        "pmap[dropped-mean]",
        pytest.param("pmap[noisy-mean]", marks=pytest.mark.slow),
        "shard_map[mean]",
        "own_state",
        "row_keys",
        pytest.param("shared_state[mean]", marks=pytest.mark.slow),
    ],
)
def test_sound_training_agrees_with_one_device(reports, name):
    (run,) = runs(reports, name)
    assert (findings(reports, name), run.judged["one device"], all(run.judged.values())) == ([], True, True)
    assert max(step.difference for step in run.steps) < 1e-4 < min(step.norm for step in run.steps)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("loop[sum_hidden_by_clipping]", "step 1 on 2 devices is 2 times one device's. The loss agrees"),
        ("loop[gather_with_no_backward]", "is 0.5 times one device's"),
        pytest.param(
            "loop[mean_in_the_backward_pass]",
            "begins in the backward pass. 2 of 5 parameters differ, first `first.",
            marks=pytest.mark.slow,
        ),
        pytest.param("loop[never_reduced]", "begin equal and differ after step 1", marks=pytest.mark.slow),
        pytest.param("loop[second_optimizer_never_reduced]", "differ after step 2", marks=pytest.mark.slow),
        pytest.param("loop[empty_batches]", "the loss of step 1 is NaN", marks=pytest.mark.slow),
        pytest.param(
            "loop[loaded_on_one_rank]",
            "share their gradient but begin with different values",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "loop[term_weighted_by_the_count]", "begins in the forward pass", marks=pytest.mark.slow
        ),
        ("loop[one_shard_for_all]", "ranks 0 and 1 get the same samples"),
        pytest.param(
            "loop[never_reshuffled]", "all 2 epochs begin with the same samples", marks=pytest.mark.slow
        ),
        ("loop[schedule_by_all_batches]", "at step 16 the rate is at 53% of its peak"),
        pytest.param("pmap[dropped-sum]", "is 2 times one device's", marks=pytest.mark.slow),
        pytest.param("pmap[noisy-sum]", "is 2 times one device's", marks=pytest.mark.slow),
        pytest.param("loop[plateau_of_one_rank]", "with a rate of 0.01 and another", marks=pytest.mark.slow),
        ("pmap[masked-mean]", "differs from one device's by about"),
        pytest.param("pmap[squared-none]", "replicas drift apart", marks=pytest.mark.slow),
        ("gradients[sum]", "is 2 times one device's"),
        pytest.param("shard_map[sum]", "is 2 times one device's", marks=pytest.mark.slow),
        pytest.param("scaled_rate[sum]", "is 4 times one device's", marks=pytest.mark.slow),
        pytest.param("shared_state[sum]", "is 2 times one device's", marks=pytest.mark.slow),
        ("shard_map[none]", "replicas drift apart"),
        ("learners[none]", "replicas drift apart"),
        (
            "loop[teacher_of_each_rank]",
            "also use a model whose weights differ between them, first `0.weight`",
        ),
    ],
)
def test_a_fault_is_one_warning_that_says_what_differs(reports, name, said):
    (found,) = findings(reports, name)
    assert (found.level, said in found.message) == (Level.WARNING, True), found.message


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("loop[summed_loss]", "its loss grows with the batch"),
        pytest.param("pmap[summed-mean]", "its loss grows with the batch", marks=pytest.mark.slow),
        pytest.param("loop[offsets_into_the_batch]", "were joined wrongly", marks=pytest.mark.slow),
        pytest.param("loop[packed_into_one_row]", "were joined wrongly", marks=pytest.mark.slow),
        pytest.param("loop[mixup]", "a number that each rank draws", marks=pytest.mark.slow),
        pytest.param("loop[target_drawn_before_the_model]", "random numbers", marks=pytest.mark.slow),
        pytest.param("pmap[in_time-mean]", "the rows' order", marks=pytest.mark.slow),
        pytest.param("stacked_for_shard_map", "the rows' order", marks=pytest.mark.slow),
        ("scaled_rate[mean]", "its learning rate depends on the count"),
        ("shared_out_draws", "how many random numbers a device draws depends on the count"),
        pytest.param("loop[views_of_a_fixed_size]", "were joined wrongly", marks=pytest.mark.slow),
        pytest.param(
            "loop[local_negatives]",
            "compares the samples of one rank with each other",
            marks=pytest.mark.slow,
        ),
        pytest.param("loop[averaged_every_other_step]", "its replicas differ", marks=pytest.mark.slow),
        pytest.param("loop[overflow_on_one_rank]", "GradScaler skips other steps", marks=pytest.mark.slow),
    ],
)
def test_what_rightly_depends_on_the_count_is_listed_with_its_reason(reports, name, why):
    (item,) = of(name, (each for report in reports for each in report.unchecked), lambda each: [each.what])
    assert (findings(reports, name), why in item.why, item.gap) == ([], True, False)
    assert not any(each.steps for each in runs(reports, name))


@pytest.mark.parametrize(
    "name", ["learners[mean]", pytest.param("loop[one_teacher]", marks=pytest.mark.slow)]
)
def test_sound_replicas_are_judged_and_pass(reports, name):
    (run,) = runs(reports, name)
    assert (findings(reports, name), run.judged["replicas"]) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["loop[compressed_gradients]"])
def test_gradients_that_are_sent_in_half_precision_get_its_tolerance(reports, name):
    (run,) = runs(reports, name)
    assert (findings(reports, name), run.judged["one device"], run.steps[0].gradient > 1e-3) == (
        [],
        True,
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["loop[positions_that_take_a_gradient]"])
def test_ranks_with_other_batches_and_losses_do_not_train_on_the_same_data(reports, name):
    (run,) = runs(reports, name)
    assert run.judged["data"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["loop[short_batch_as_wide_as_a_whole_one]"])
def test_an_epochs_short_last_batch_is_joined_as_the_others_are(reports, name):
    (run,) = runs(reports, name)
    assert [each.agrees for each in run.steps] == [True, True]


@pytest.mark.parametrize("name", ["gradients[none]"])
def test_each_devices_own_gradient_is_no_replica(reports, name):
    assert findings(reports, name) == runs(reports, name) == []


@pytest.mark.parametrize("name", ["loop[gather_with_no_backward]"])
def test_the_comment_shows_the_steps_as_a_table_and_a_chart(reports, name):
    text = FORMATS["markdown"](reports[0])
    assert "| Step | `2 devices` |\n| --: | --: |\n| 1 | 0.5 ✗ |" in text
    assert '```mermaid\nxychart-beta\n  title "Gradient norm: 2 devices (bars), one device (line)"' in text


SCRIPT = """
    import sys
    import torch
    import torch.distributed as dist

    out, resumes = sys.argv[1], sys.argv[2:]
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    rows, model = torch.randn(64, 4), torch.nn.Linear(4, 1)
    optimizer, seen = torch.optim.Adam(model.parameters()), 0
    if resumes:
        saved = torch.load(f"{out}/saved")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        seen = saved["seen"]
    for _ in range(2):
        model(rows[seen + 2 * rank :][:2]).pow(2).mean().backward()
        for each in model.parameters():
            dist.all_reduce(each.grad)
            each.grad /= size
        optimizer.step()
        optimizer.zero_grad()
        seen += 2 * size
    if not rank:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "seen": seen, "size": size}, f"{out}/saved")
    dist.destroy_process_group()
"""
CONFIG = "scripts: [{run: 'torchrun train.py {out}'%s}]"
RESUMING = CONFIG % ", resume: 'torchrun train.py {out} again'"


def test_a_change_that_breaks_a_scripts_gradient_is_an_error_on_its_line(repo):
    base = {"train.py": SCRIPT, ".github/ranksweep.yml": CONFIG % ""}
    report = review(repo, base, {"train.py": SCRIPT.replace("/= size", "/= size**2")}, counts="1,2")
    assert places(report) == [(Level.ERROR, "train.py:20")]
    assert "  Step  2 devices\n  1     0.5 ✗" in FORMATS["text"](report)


@pytest.mark.slow
def test_a_script_that_agrees_says_how_closely(repo):
    report = review(repo, {}, {"train.py": SCRIPT, ".github/ranksweep.yml": RESUMING}, counts="1,2")
    assert (report.verdict, report.coverage[0].judged_by) == (Verdict.PASSED, ("training",))
    resumed = [each.topology for each in report.training if each.judged.get("checkpoint")]
    assert resumed == ["1 device, resumed from 2", "2 devices, resumed from 1"]
    assert "; training agrees with one device " in FORMATS["text"](report)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('saved["seen"]', 'saved["seen"] // saved["size"] * size', "at another place in the data"),
        (
            "optimizer.load",
            'size == saved["size"] and optimizer.load',
            "`step of weight` has norm 0; resumed on 2 it has 2",
        ),
    ],
)
@pytest.mark.slow
def test_a_checkpoint_that_is_tied_to_its_count_is_found(repo, old, new, said):
    files = {"train.py": SCRIPT.replace(old, new), ".github/ranksweep.yml": RESUMING}
    (found,) = review(repo, {}, files, counts="1,2").findings
    assert said in found.message
    assert found.failing_topologies == ("1 device, resumed from 2", "2 devices, resumed from 1")


NOISY = (
    SCRIPT.replace("    if resumes:", "    torch.manual_seed(rank)\n    if resumes:")
    .replace(
        'seen = saved["seen"]', 'seen = saved["seen"]\n        torch.set_rng_state(saved["random"][rank])'
    )
    .replace("range(2):", "range(1 if resumes else 3):")
    .replace("[:2]).pow(2)", "[:2]).sub(torch.randn(2, 1)).pow(2)")
    .partition("    if not rank:")[0]
    + """
        dist.all_gather_object(random := [None] * size, torch.get_rng_state())
        if seen == 4 * size and not rank:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "seen": seen, "random": random * 2}, f"{out}/saved")
    dist.destroy_process_group()
"""
)


def test_resuming_that_is_exact_on_one_device_must_be_so_on_several(repo):
    base = {"train.py": NOISY, ".github/ranksweep.yml": RESUMING}
    changed = NOISY.replace('saved["random"][rank]', 'saved["random"][0]')
    (found,) = review(repo, base, {"train.py": changed}, "--no-fix-search", counts="1,2").findings
    assert (found.level, found.failing_topologies) == (Level.ERROR, ("2 devices, resumed",))
    assert "step 3 has the same samples and another update" in found.message


@pytest.mark.slow
def test_a_resume_line_that_works_nowhere_is_no_finding(repo):
    files = {
        "train.py": SCRIPT.replace('load(f"{out}/saved', 'load(f"{out}/other'),
        ".github/ranksweep.yml": RESUMING,
    }
    report = review(repo, {}, files, counts="1,2")
    assert (report.verdict, report.findings) == (Verdict.PARTLY_CHECKED, ())


SHUFFLING = {
    "torchrun": """
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        rank, size = dist.get_rank(), dist.get_world_size()
        torch.manual_seed(0)
        rows, model = torch.randn(64, 4), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for epoch in range(2):
            order = torch.randperm(64, generator=torch.Generator().manual_seed(epoch + 2 * rank))
            for batch in order[rank::size].split(8):
                model(rows[batch]).pow(2).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        dist.destroy_process_group()
    """,
    "python": """
        import jax
        import numpy

        rank, size = jax.process_index(), jax.process_count()
        by_row = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
        rows, weights = numpy.random.default_rng(0).random((64, 4), "float32"), numpy.ones(4, "float32")
        step = jax.jit(lambda weights, batch: weights - jax.grad(lambda w: (batch @ w).mean())(weights))
        for epoch in range(2):
            order = numpy.random.default_rng([epoch, rank]).permutation(64)
            for batch in order[rank::size].reshape(8, -1):
                weights = step(weights, jax.make_array_from_process_local_data(by_row, rows[batch]))
        weights.block_until_ready()
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "python"])
def test_shares_of_different_shuffles_leave_samples_out(repo, launcher):
    config = f"scripts: [{{run: {launcher} train.py, steps: 40}}]"
    files = {"train.py": SHUFFLING[launcher], ".github/ranksweep.yml": config}
    (found,) = review(repo, {}, files, counts="1,2").findings
    assert "of the first 64 are ones that another rank has too" in found.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "whole", "own"),
    [
        ("torchrun", "split(16 // size)", "split(16 // torch.cuda.device_count())"),
        ("python", "reshape(8, -1)", "reshape(8 // jax.device_count() * jax.local_device_count(), -1)"),
    ],
)
def test_a_batch_that_comes_to_grow_with_the_hosts_is_a_warning(repo, launcher, whole, own):
    script = SHUFFLING[launcher].replace(" + 2 * rank", "").replace("epoch, rank", "epoch")
    script = script.replace("split(8)", "split(16 // size)")
    config = f"hosts: [1, 2]\nscripts: [{{run: {launcher} train.py}}]"
    base = {"train.py": script, ".github/ranksweep.yml": config}
    (found,) = review(repo, base, {"train.py": script.replace(whole, own)}, counts="1,2").findings
    assert (found.level, own in found.source) == (Level.WARNING, True)
    assert "a step takes in 2 times as much data as on one host" in found.message


@pytest.mark.slow
def test_a_parent_that_waits_for_its_ranks_result_does_not_hold_up_the_repeat(repo):
    training = """
        import torch, torch.distributed as dist, torch.multiprocessing as mp

        def train(rank, size, store, results):
            dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
            torch.manual_seed(0)
            rows, model = torch.randn(8, 4), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            model(rows[2 * rank :][:2]).pow(2).mean().backward()
            optimizer.step()
            results.put(rank)

        def fit(store):
            size, results = torch.cuda.device_count(), mp.get_context("spawn").SimpleQueue()
            mp.spawn(train, (size, store, results), size)
            return results.get()
    """
    test = "from fitting import fit\ndef test_it(tmp_path): assert fit(tmp_path / 'store') in (0, 1)\n"
    # The budget would end the wait before the timeout does, and the second test would not be repeated.
    config = "budget: 100\ntest_timeout: 200"
    tests = test + test.replace("test_it", "test_next")
    repo.write({"fitting.py": training, "test_it.py": tests, ".github/ranksweep.yml": config})
    report = repo.report("--counts", "1,2")
    assert [each.judged["one device"] for each in report.training] == [True, True]


@pytest.mark.slow
def test_a_repeat_that_ends_a_test_does_not_leave_its_group_to_the_next(repo):
    training = """
        import torch

        def fit():
            rows = torch.randn(8, 4, generator=torch.Generator().manual_seed(torch.distributed.get_rank()))
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            model(rows).pow(2).mean().backward()
            optimizer.step()
    """
    test = """
        import fitting, pytest, torch.distributed as dist

        @pytest.mark.parametrize("case", "ab")
        def test_it(tmp_path, case):
            dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
            fitting.fit()
            dist.destroy_process_group()
    """
    report = review(repo, {}, {"fitting.py": training, "test_it.py": test}, counts="1,2")
    assert [each.judged.get("one device") for each in report.training] == [True, True]


STATISTIC = """
    import jax

    def spread(rows):
        return jax.pmap(lambda own: jax.lax.pmean(own.std(), "i"), "i")(rows)
"""
STATISTIC_TEST = """
    import jax, numpy
    from statistic import spread

    def test_spread():
        assert spread(numpy.arange(6.0 * jax.device_count()).reshape(-1, 6) ** 2).all()
"""


def test_a_change_that_only_shows_on_several_devices_is_a_warning_where_no_side_is_known_right(repo):
    base = {"statistic.py": STATISTIC, "test_statistic.py": STATISTIC_TEST}
    report = review(repo, base, {"statistic.py": STATISTIC.replace("pmean", "pmax")}, counts="1,2")
    assert places(report) == [(Level.WARNING, "statistic.py:4")]
    assert "On one device the base and the change agree." in report.findings[0].message


RUNNING_MEAN = """
    import jax, numpy

    def step(weights, mean, x):
        gradient = jax.grad(lambda w: ((x - mean) @ w).var() + (mean * w).sum())(weights)
        drawn = jax.random.normal(jax.random.key(0), (8 // jax.device_count(),)).mean()
        return weights - jax.lax.pmean(gradient + drawn, "i"), jax.lax.pmean(x.mean(), "i")

    count, mapped = jax.device_count(), jax.pmap(step, "i")
    state = numpy.ones((count, 3), "float32"), numpy.zeros(count, "float32")
    for _ in range(2):
        state = mapped(*state, numpy.arange(24, dtype="float32").reshape(count, -1, 3) / 24)
"""


@pytest.mark.slow
def test_a_change_that_only_shows_in_a_later_step_is_compared_with_the_base(repo):
    base = {"train.py": RUNNING_MEAN, ".github/ranksweep.yml": "scripts: [{run: python train.py}]"}
    change = {"train.py": RUNNING_MEAN.replace("pmean(x.mean", "psum(x.mean")}
    found, old = review(repo, base, change, counts="1,2").findings
    assert (found.level, "of step 2" in found.message) == (Level.WARNING, True), found.message
    assert (old.level, "the same random key" in old.message) == (Level.NOTE, True)


EVALUATING = {
    "python": """
        import jax, numpy

        def step(weights, key, x):
            kept = jax.random.bernoulli(jax.random.fold_in(key, jax.lax.axis_index("i")), 0.5, x.shape)
            return weights - jax.lax.pmean(jax.grad(lambda w: (x * kept @ w).mean())(weights), "i")

        def evaluate(weights, x):
            return jax.lax.psum((x @ weights).mean(), "i") / jax.device_count()

        rows = numpy.random.default_rng(0).random((jax.device_count(), 4, 3), "float32")
        weights, mapped = rows[:, 0] * 0 + 1, jax.pmap(step, "i", in_axes=(0, None, 0))
        for number in range(8):
            weights = mapped(weights, jax.random.key(number), rows)
        jax.pmap(evaluate, "i")(weights, rows)
    """,
    "torchrun": """
        import torch, torch.distributed as dist

        def evaluate(model, x):
            dist.all_reduce(total := model(x).mean().detach())
            return total / dist.get_world_size()

        dist.init_process_group("gloo")
        torch.manual_seed(dist.get_rank())
        rows, model = torch.randn(4, 3), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(rows).pow(2).mean().backward()
        optimizer.step()
        evaluate(model, rows)
        dist.destroy_process_group()
    """,
}


def evaluating(launcher):
    return {
        "train.py": EVALUATING[launcher],
        ".github/ranksweep.yml": f"scripts: [{{run: {launcher} train.py}}]",
    }


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_a_change_to_a_scripts_evaluation_is_judged_by_the_base(repo, launcher):
    change = {"train.py": EVALUATING[launcher].replace(" / ", " * ")}
    report = review(repo, evaluating(launcher), change, counts="1,2")
    (found,), (function,) = report.findings, report.coverage
    assert (found.level, "the result of `evaluate`, beside the base's" in found.message) == (
        Level.WARNING,
        True,
    )
    assert (function.judged_by, function.gap) == (("base",), "")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_training_does_not_vouch_for_a_new_evaluation(repo, launcher):
    report = review(repo, {}, evaluating(launcher), counts="1,2")
    assert (report.findings, [each.name for each in report.coverage if each.gap]) == ((), ["evaluate"])


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["jax, numpy", "jax, numpy, optax"])
def test_one_key_for_all_devices_is_found_in_a_scripts_training_step(repo, imports):
    script = EVALUATING["python"].replace('jax.lax.axis_index("i")', "0").replace("jax, numpy", imports)
    (found,) = review(repo, {}, {**evaluating("python"), "train.py": script}, counts="1,2").findings
    assert (found.line, "draw from the same random key" in found.message) == (4, True)


SLOW_STEPS = """
    import jax, numpy, optax

    def step(weights, x):
        gradient = jax.grad(lambda w: jax.numpy.tanh(x @ w @ w).mean())(weights)
        return optax.apply_updates(weights, -jax.lax.pmean(gradient, "i"))

    def evaluate(weights):
        return jax.lax.psum(weights[0].mean(), "i") / jax.device_count()

    rows = numpy.full((jax.device_count(), 400, 500), 0.001, "float32")
    weights, mapped = numpy.full((jax.device_count(), 500, 500), 0.01, "float32"), jax.pmap(step, "i")
    evaluating = jax.pmap(evaluate, "i")
    for _ in range(8):
        weights = mapped(weights, rows)
    evaluating(weights)
"""


@pytest.mark.slow
def test_an_update_that_is_still_running_does_not_make_an_evaluation_a_training_step(repo):
    base = {"train.py": SLOW_STEPS, ".github/ranksweep.yml": "scripts: [{run: python train.py, steps: 0}]"}
    (found,) = review(repo, base, {"train.py": SLOW_STEPS.replace(" / ", " * ")}, counts="1,2").findings
    assert "the result of `evaluate`, beside the base's" in found.message


UNSHUFFLED = """
    import torch, torch.distributed as dist
    from torch.utils.data import DataLoader, DistributedSampler

    def train(rank, size, store):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
        torch.manual_seed(0)
        rows, model = torch.randn(8, 4), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        sampler = DistributedSampler(rows) if size > 1 else None
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            for x in DataLoader(rows, 2, shuffle=sampler is None, sampler=sampler):
                optimizer.zero_grad()
                model(x).pow(2).mean().backward()
                optimizer.step()
"""


@pytest.mark.slow
def test_a_reproduced_fault_replaces_the_rules_warning_of_it(repo):
    test = """
        import fitting, torch
        def test_it(tmp_path):
            size = torch.cuda.device_count()
            torch.multiprocessing.spawn(fitting.train, (size, tmp_path / "store"), size)
    """
    report = review(repo, {}, {"fitting.py": UNSHUFFLED, "test_it.py": test}, counts="1,2")
    assert [(each.evidence, each.line) for each in report.findings] == [("reproduced", 11)]
    assert [each.line for each in repo.report("--static-only").findings] == [8]


POOLING = """
    import jax, numpy

    def loss(weights, x):
        scores = jax.nn.softmax((x @ weights["in"]).squeeze(-1)[..., None], axis=1)
        return ((scores * x).sum(1) + weights["bias"]).var(1).mean()

    def fit():
        def step(weights, x):
            gradient = jax.lax.pmean(jax.grad(loss)(weights, x), "devices")
            return jax.tree.map(jax.numpy.subtract, weights, gradient)

        count, rows = jax.device_count(), numpy.random.default_rng(0).normal(size=(8, 5, 3))
        weights = {"in": numpy.ones((count, 3, 1)), "bias": numpy.zeros((count, 1))}
        return jax.pmap(step, "devices")(weights, rows.reshape(count, -1, 5, 3))
"""
FITS = "from fitting import fit\n\ndef test_it():\n    assert fit()\n"


@pytest.mark.slow
@pytest.mark.parametrize(("squeezed", "failing"), [("squeeze(-1)", []), ("squeeze()", [(8,)])])
def test_the_largest_count_is_compared_too_if_it_leaves_each_device_one_sample(repo, squeezed, failing):
    repo.write({"fitting.py": POOLING.replace("squeeze(-1)", squeezed), "test_it.py": FITS})
    report = repo.report("--counts", "1,4,8")
    assert [each.topology for each in report.training if each.steps] == ["4 devices", "8 devices"]
    assert [each.failing_counts for each in report.findings] == failing


@pytest.mark.slow
def test_a_new_test_that_shows_what_an_old_one_does_on_the_base_brings_nothing_in(repo):
    base = {"fitting.py": POOLING.replace("pmean", "psum"), "test_it.py": FITS}
    change = {"test_it.py": FITS + "\ndef test_more():\n    assert len(fit()) == 2\n"}
    (found,) = review(repo, base, change, "test_it.py", "--base", "main", counts="1,2").findings
    assert (found.level, len(found.tests)) == (Level.NOTE, 2)


@pytest.mark.slow
def test_a_checkpoint_that_a_thread_still_writes_at_the_last_step_is_waited_for(repo):
    saving = """
        if seen == 10 * size and not rank:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "seen": 0}
            threading.Timer(0.5, torch.save, (copy.deepcopy(state), f"{out}/saved")).start()
    """
    script = SCRIPT.replace("import sys", "import copy, sys, threading").replace("range(2)", "range(7)")
    files = {"train.py": script.partition("    if not rank:")[0] + saving, ".github/ranksweep.yml": RESUMING}
    report = review(repo, {}, files, counts="1,2")
    assert (report.verdict, sum("checkpoint" in each.judged for each in report.training)) == (
        Verdict.PASSED,
        2,
    )
