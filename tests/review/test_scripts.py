"""Launch lines, with real torchrun and JAX."""

import json
import os
import shlex

import psutil
import pytest

from bot.model import Kind, Level, Report, Status, Verdict
from bot.render import FORMATS
from tests import forked
from tests.conftest import PYTHON, Repo
from tests.projects import places, review

HOSTS = "2 hosts \N{MULTIPLICATION SIGN} 2 devices"
TRAIN = """
    import os, sys
    import torch
    import torch.distributed as dist

    data, tp = sys.argv[1], int(sys.argv[2])
    assert tp < 4, "too few heads"
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    weights = torch.ones(int(open(data).read()), device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weights], 0.1)
    parts = [torch.empty(1, device="cuda") for _ in range(dist.get_world_size())]
    dist.all_gather(parts, torch.ones(1, device="cuda"))
    for step in range(1000):
        assert step < 2
        weights.sum().backward()
        dist.all_reduce(weights.grad)
        optimizer.step()
"""
CONFIG = """
    hosts: [1, 2]
    scripts:
      - run: torchrun --nproc-per-node 8 train.py {out}/size {tp}
        prepare: echo 3 > {out}/size
        steps: 2
        axes: [tp]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    base = {
        "train.py": TRAIN,
        ".github/ranksweep.yml": CONFIG.replace("hosts", "probe_counts: []\n    hosts"),
    }
    change = {"train.py": TRAIN.replace("dist.get_world_size()", "torch.cuda.device_count()")}
    return review(Repo(tmp_path_factory.mktemp("script") / "repo"), base, change)


def test_a_script_is_stopped_after_its_steps_at_each_count_and_layout(report):
    (script,) = report.tests
    assert (script.id, script.outcomes) == ("script:train::train.py", {1: Status.PASSED, 4: Status.PASSED})
    assert script.topologies == {"4 devices, tp=2": "passed", "4 devices, tp=4": "not-run", HOSTS: "failed"}


def test_a_layout_that_the_project_refuses_is_no_finding(report):
    (item,) = report.unchecked
    assert item.why.startswith("the project refuses this layout: AssertionError: too few heads at train.py:6")
    assert not item.gap


def test_a_fault_on_two_hosts_is_on_the_changed_line_and_names_the_topology(report):
    (found,) = report.findings
    assert (found.level, str(found.location), found.failing_topologies) == (
        Level.ERROR,
        "train.py:11",
        (HOSTS,),
    )
    assert found.command == "ranksweep check script:train --counts 1,4 --hosts 1,2"
    assert all(HOSTS in FORMATS[name](report) for name in ("text", "markdown"))


def run(repo, *args, cwd=""):
    return forked.run(
        ["run", "--python", PYTHON, "--format", "json", *args], repo.root / cwd, dict(os.environ)
    )


@pytest.mark.slow
def test_a_jax_script_is_stopped_under_jit_and_its_hang_on_two_hosts_is_shown(repo):
    script = """
        import jax, optax
        from jax.experimental import multihost_utils

        if jax.process_index() == 0:
            multihost_utils.sync_global_devices("saved")
        update, weights = jax.jit(optax.apply_updates), jax.numpy.ones(jax.local_device_count())
        while True:
            weights = update(weights, weights).block_until_ready()
    """
    repo.commit({"my jobs/fit.py": script})
    done = run(repo, "--counts", "1,2", "--no-fix-search", "--", "python", "fit.py", "a b", cwd="my jobs")
    report = Report.model_validate_json(done.stdout)
    (found,) = report.findings
    assert (found.kind, str(found.location), report.tests[0].outcomes[2]) == (
        Kind.HANG,
        "my jobs/fit.py:5",
        "passed",
    )
    assert "rank 0 waits in sync_global_devices" in found.message
    assert shlex.split(found.command)[-6:] == ["cd", "my jobs", "&&", "python", "fit.py", "a b"]
    assert not [each for each in psutil.process_iter(["cmdline"]) if "a b" in (each.info["cmdline"] or ())]


SCHEDULED = """
    import jax, numpy, optax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    spread = NamedSharding(Mesh(jax.devices(), ("d",)), PartitionSpec("d"))
    steps = 32 // jax.device_count()
    optimizer = optax.sgd(optax.linear_schedule(0.1, 0, 32 // jax.device_count()))

    @jax.jit
    def step(weights, state, x):
        updates, state = optimizer.update(jax.grad(lambda w: ((x @ w) ** 2).mean())(weights), state)
        return optax.apply_updates(weights, updates), state

    weights = numpy.ones(3, "float32")
    state, rows = optimizer.init(weights), numpy.arange(3.0 * jax.device_count()).reshape(-1, 3) / 20
    for _ in range(steps):
        x = jax.make_array_from_callback(rows.shape, spread, rows.__getitem__)
        weights, state = jax.block_until_ready(step(weights, state, x))
"""
ON_HOSTS = ("--counts", "1,4", "--hosts", "1,2", "--no-fix-search")


@pytest.mark.slow
def test_a_short_script_runs_to_its_end_where_its_schedule_can_be_judged(repo):
    repo.commit({"fit.py": SCHEDULED.replace("0, 32 // jax.", "0, 32 // jax.local_")})
    report = Report.model_validate_json(run(repo, *ON_HOSTS, "--", "python fit.py").stdout)
    (found,) = report.findings
    assert (found.level, found.failing_topologies) == (Level.WARNING, (HOSTS,))
    assert [each.judged["learning rate"] for each in report.training] == [True, False]
    assert "the run has 8 steps, and at step 8 the rate is at 56% of its peak" in found.message


SEEDED_BY_HOST = """
    import jax, numpy, optax

    adam, local = optax.adam(0.1), jax.local_device_count()

    def step(weights, state, x):
        gradient = jax.lax.pmean(jax.grad(lambda w: ((x @ w) ** 2).mean())(weights), "i")
        updates, state = adam.update(gradient, state)
        return optax.apply_updates(weights, updates), state

    draw = numpy.random.default_rng(jax.process_index()).normal
    weights = draw(size=3).astype("float32")
    state = jax.tree.map(lambda each: numpy.stack([each] * local), (weights, adam.init(weights)))
    jax.block_until_ready(jax.pmap(step, "i")(*state, draw(size=(local, 4, 3)).astype("float32")))
"""


@pytest.mark.slow
def test_hosts_that_begin_with_other_weights_are_found(repo):
    repo.commit({"fit.py": SEEDED_BY_HOST})
    (found,) = Report.model_validate_json(run(repo, *ON_HOSTS, "--", "python fit.py").stdout).findings
    assert (found.failing_topologies, "begin with different values" in found.message) == ((HOSTS,), True)


def test_each_host_has_a_temporary_folder_of_its_own(repo):
    script = """
        import jax, pathlib, tempfile

        folder = pathlib.Path(tempfile.gettempdir())
        (folder / "prepared").read_text()
        (folder / "cache").mkdir()
        jax.devices()
    """
    repo.commit({"fit.py": script})
    done = run(repo, *ON_HOSTS, "--prepare", 'touch "$TMPDIR/prepared"', "--", "python fit.py")
    assert Report.model_validate_json(done.stdout).tests[0].topologies == {HOSTS: "passed"}


@pytest.mark.slow
@pytest.mark.parametrize("pause", [0, 1])
def test_a_long_script_is_stopped_although_only_the_first_host_can_count_its_steps(repo, pause):
    endless = SCHEDULED.replace("range(steps):", f"range(10**9):\n        __import__('time').sleep({pause})")
    repo.commit({"fit.py": endless})
    report = Report.model_validate_json(run(repo, *ON_HOSTS, "--", "python fit.py").stdout)
    assert (report.findings, report.tests[0].topologies) == ((), {HOSTS: "passed"})
    assert not any("learning rate" in each.judged for each in report.training)


@pytest.mark.parametrize(
    ("script", "args", "said"),
    [
        ("open('data.bin')", [], "a file is missing, which `prepare` could make: FileNotFoundError"),
        ("import time; time.sleep(60)", [], "made no update of the weights; have it do less"),
        pytest.param(
            "print('alone')",
            [],
            "it ran as one process and never asked for the devices",
            marks=pytest.mark.slow,
        ),
        ("import os; os.kill(os.getpid(), 9)", [], "killed, perhaps for lack of memory"),
        ("pass", ["--prepare", "echo no network; false"], "`prepare` ended with status 1: no network"),
    ],
)
def test_a_script_that_cannot_be_swept_says_what_to_change(repo, script, args, said):
    repo.commit({"train.py": script, ".github/ranksweep.yml": "test_timeout: 1" * ("sleep" in script)})
    done = run(repo, "--counts", "1,2", *args, "--", "python train.py")
    report = json.loads(done.stdout)
    assert (done.returncode, report["findings"], said in report["unchecked"][0]["why"]) == (3, [], True)


@pytest.mark.slow
def test_a_script_that_joins_only_under_a_launcher_is_given_one(repo):
    script = """
        import os, torch.distributed as dist

        if "RANK" in os.environ:
            dist.init_process_group("gloo")
            print(["first", "second"][dist.get_rank()])
            dist.barrier()
    """
    repo.commit({"score.py": script})
    done = run(repo, "--counts", "1,2,4", "--no-fix-search", "--", "python score.py")
    (found,) = Report.model_validate_json(done.stdout).findings
    assert found.failing_counts == (4,)
    assert "-- torchrun score.py" in found.command


def test_the_variables_of_a_line_may_name_others_as_in_a_shell(repo):
    repo.commit({"jobs/train.py": "import library", "jobs/lib/library.py": ""})
    done = run(repo, "--counts", "1", "--", "cd jobs && PYTHONPATH=$PWD/lib:${PYTHONPATH} python train.py")
    assert Report.model_validate_json(done.stdout).tests[0].outcomes == {1: Status.PASSED}


def test_a_line_that_cannot_be_sized_is_a_usage_error(repo):
    done = run(repo, "--", "bash", "train.sh")
    assert (done.returncode, "write {count} where that number goes" in done.stderr) == (2, True)


def test_a_script_runs_only_for_what_it_reads_and_only_if_it_is_configured(repo):
    script = "import sys\nassert int(open(sys.argv[1]).read()) % int(sys.argv[2]) == 0\n"
    config = "scripts: [{run: 'python train.py batch.txt {count}'}, {run: python other.py}]"
    base = {"train.py": script, "other.py": "1 / 0", "batch.txt": "4\n", ".github/ranksweep.yml": config}
    report = review(repo, base, {"batch.txt": "2\n"})
    assert ([each.id for each in report.tests], places(report)) == (
        ["script:train::train.py"],
        [(Level.ERROR, "batch.txt:1")],
    )


def test_a_gap_on_a_configured_script_does_not_ask_for_it_again(repo):
    script = "import os, sys\nif __name__ == '__main__' and sys.argv[2:]:\n    x = os.environ['RANK']"
    config = "scripts: [{run: 'python train.py {count}', steps: 0}]"
    report = review(repo, {".github/ranksweep.yml": config}, {"train.py": script}, counts="1,2")
    assert report.coverage[0].gap.endswith("or give the script the arguments and `steps` to get there")


def test_a_gap_on_a_script_says_what_to_add(repo):
    report = review(repo, {}, {"train.py": TRAIN})
    assert report.verdict is Verdict.PARTLY_CHECKED
    assert "add `- run: torchrun --nproc-per-node {count} train.py` to the config" in report.coverage[0].gap


SAMPLING = """
    import os, torch, torch.distributed as dist

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    rows, model = torch.randn(16, 3), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    sampler = torch.utils.data.DistributedSampler(rows)
    for batch in torch.utils.data.DataLoader(rows, 8 // dist.get_world_size(), sampler=sampler):
        model(batch).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()
"""
BY_LOCAL_RANK = """
    def sampler_of(rows, local_rank):
        return torch.utils.data.DistributedSampler(rows, dist.get_world_size(), rank=local_rank)

    dist.init"""


@pytest.mark.slow
def test_a_script_is_tried_on_hosts_when_a_new_function_of_it_goes_by_the_local_rank(repo):
    script = SAMPLING.replace(
        "torch.utils.data.DistributedSampler(rows)", 'sampler_of(rows, int(os.environ["LOCAL_RANK"]))'
    )
    base = {"train.py": SAMPLING, ".github/ranksweep.yml": "scripts: [{run: torchrun train.py}]"}
    report = review(repo, base, {"train.py": script.replace("\n    dist.init", BY_LOCAL_RANK)})
    (found,) = report.findings
    assert (found.level, HOSTS in found.message) == (Level.ERROR, True), found.message


@pytest.mark.slow
def test_files_that_are_moved_to_a_name_by_local_rank_are_overwritten_only_on_hosts(repo):
    script = """
        import os
        import torch.distributed as dist
        import export

        dist.init_process_group("gloo")
        export.write(dist.get_rank(), os.environ["LOCAL_RANK"])
        dist.barrier()
    """
    old = "def write(rank, local_rank):\n    open(f'part{rank}', 'w').close()\n"
    new = """
        import os, tempfile

        def write(rank, local_rank):
            with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
                os.replace(file.name, f"out/part{local_rank}")
    """
    config = "probe_counts: []\nscripts:\n  - run: torchrun --nproc-per-node {count} run.py\n    steps: 0"
    base = {"run.py": script, "export.py": old, "out/kept": "", ".github/ranksweep.yml": config}
    (found,) = review(repo, base, {"export.py": new}).findings
    assert ("several ranks write `part1`" in found.message, found.line) == (True, 5)
    assert found.message.partition("\n")[0].endswith("file on 2 hosts \N{MULTIPLICATION SIGN} 2 devices")


def test_a_native_crash_is_quoted_by_its_message_and_not_by_its_stack(repo):
    said = "gloo: unexpected size\n*** Check failure stack trace: ***\n    @     0x7fedc63ed1f5  (unknown)"
    repo.commit({"train.py": f"import os\nprint({said!r}, flush=True)\nos._exit(3)"})
    report = json.loads(run(repo, "--counts", "1", "--", "python train.py").stdout)
    assert "ended with status 3: gloo: unexpected size" in report["unchecked"][0]["why"]


@pytest.mark.slow
def test_an_abort_is_quoted_by_what_was_thrown_and_not_by_the_other_hosts(repo):
    said = "terminate called\n  what():  sizes differ\nError received from peer: Socket closed"
    repo.commit({"train.py": f"import os\nprint({said!r}, flush=True)\nos._exit(3)"})
    report = json.loads(run(repo, "--counts", "1", "--", "python train.py").stdout)
    assert "sizes differ" in report["unchecked"][0]["why"]


@pytest.mark.slow
def test_a_script_is_tried_on_hosts_when_it_comes_to_use_the_temporary_folder(repo):
    old = """
        import pathlib, tempfile, torch.distributed as dist

        def cache():
            return pathlib.Path("rows")

        dist.init_process_group("gloo")
        if not dist.get_rank():
            cache().touch()
        dist.barrier()
        cache().read_text()
    """
    base = {"run.py": old, ".github/ranksweep.yml": "scripts: [{run: torchrun run.py, steps: 0}]"}
    report = review(repo, base, {"run.py": old.replace('("rows")', '(tempfile.gettempdir(), "rows")')})
    assert [(each.line, each.failing_topologies) for each in report.findings] == [(4, (HOSTS,))]


@pytest.mark.slow
@pytest.mark.parametrize(("group", "found"), [("mesh.get_group(1)", []), ("None", [(HOSTS,)])])
def test_weights_that_are_sharded_within_each_host_train_as_on_one_device(repo, group, found):
    script = f"""
        import os, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("gloo")
        torch.manual_seed(0)
        size, each = dist.get_world_size(), int(os.environ["LOCAL_WORLD_SIZE"])
        mesh = dist.init_device_mesh("cpu", (size // each, each), mesh_dim_names=("copies", "shards"))
        model = fully_shard(torch.nn.Linear(3, 4, bias=False), mesh=mesh)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for rows in torch.randn(3, 8, 3):
            model(rows[dist.get_rank() :: size]).square().mean().backward()
            own = model.weight.grad.to_local()
            dist.all_reduce(squares := own.square().sum(), group={group})
            own /= squares.sqrt()
            optimizer.step()
            optimizer.zero_grad()
    """
    repo.commit({"fit.py": script})
    report = Report.model_validate_json(run(repo, *ON_HOSTS, "--", "torchrun fit.py").stdout)
    assert [each.failing_topologies for each in report.findings] == found
    assert [each.judged["one device"] for each in report.training] == [True, not found]


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "found"), [("device_count", []), ("local_device_count", [(HOSTS,)])])
def test_optax_may_accumulate_fewer_batches_on_more_devices_but_not_more_on_hosts(repo, devices, found):
    script = """
        import jax, numpy, optax

        spread = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "d"), jax.P("d"))
        optimizer = optax.MultiSteps(optax.sgd(0.1), 8 // jax.device_count())

        @jax.jit
        def step(weights, state, x):
            updates, state = optimizer.update(jax.grad(lambda w: ((x @ w) ** 2).mean())(weights), state)
            return optax.apply_updates(weights, updates), state

        state = optimizer.init(weights := numpy.ones(3, "float32"))
        for rows in numpy.random.RandomState(0).normal(size=(8, jax.device_count(), 3)):
            x = jax.make_array_from_callback(rows.shape, spread, rows.__getitem__)
            weights, state = jax.block_until_ready(step(weights, state, x))
    """
    base = {"fit.py": script, ".github/ranksweep.yml": "scripts: [{run: python fit.py}]"}
    changed = script.replace("8 // jax.device_count()", f"max(1, 8 // jax.{devices}())")
    report = review(repo, base, {"fit.py": changed}, "--no-fix-search")
    assert [each.failing_topologies for each in report.findings] == found


@pytest.mark.slow
def test_a_step_that_nnx_compiles_inside_a_function_is_seen_to_share_its_key(repo):
    script = """
        import jax, numpy
        from flax import nnx

        def make_step():
            mesh = jax.sharding.Mesh(jax.devices(), "d")

            @jax.shard_map(mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))
            def noisy(rows):
                return rows + jax.random.normal(jax.random.key(0), rows.shape)

            return nnx.jit(lambda rows: noisy(rows))

        make_step()(numpy.ones(8))
    """
    repo.commit({"fit.py": script})
    done = run(repo, "--counts", "1,4", "--steps", "0", "--no-fix-search", "--", "python fit.py")
    (found,) = Report.model_validate_json(done.stdout).findings
    assert "the same random key" in found.message


@pytest.mark.slow
def test_hosts_that_are_held_at_their_last_step_while_a_thread_saves_do_not_hang(repo):
    saving = """
    import pathlib, sys, threading, time

    def save():
        for number in range(8):
            pathlib.Path(sys.argv[1], str(number)).touch()
            time.sleep(0.5)

    for number in range(99):
        if number == 4 and not sys.argv[2:]:
            threading.Thread(target=save).start()
        x = jax.make_array_from_callback(rows.shape, spread, rows.__getitem__)
        weights, state = jax.block_until_ready(step(weights, state, x))
    """
    repo.commit({"fit.py": SCHEDULED.partition("    for _ in")[0] + saving})
    done = run(repo, *ON_HOSTS, "--resume", "python fit.py {out} again", "--", "python fit.py {out}")
    assert Report.model_validate_json(done.stdout).tests[0].topologies[f"{HOSTS}, resumed"] == "passed"


@pytest.mark.slow
def test_the_mean_of_a_count_is_rounded_down_as_by_nccl(repo):
    script = """
        import os, torch, torch.distributed as dist

        torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        dist.all_reduce(rows := torch.tensor(6 + rank, device="cuda"), dist.ReduceOp.AVG)
        assert rows.item() == {1: 6, 4: 7}[dist.get_world_size()]
    """
    repo.commit({"fit.py": script})
    done = run(repo, "--counts", "1,4", "--steps", "0", "--", "torchrun fit.py")
    assert Report.model_validate_json(done.stdout).tests[0].outcomes == {1: "passed", 4: "passed"}


@pytest.mark.slow
@pytest.mark.parametrize("library", ["optax", "flax.nnx", "flax.linen"])
def test_a_library_may_be_what_imports_jax(repo, library):
    test = f"import {library}\nimport jax\n\ndef test_it():\n    assert jax.device_count()"
    repo.write({"test_it.py": test, ".github/ranksweep.yml": "shortcuts: false"})
    report = repo.report("--counts", "1,2")
    assert (report.verdict, report.unchecked) == (Verdict.PASSED, ())


@pytest.mark.slow
def test_a_script_may_print_a_number_within_a_transformation(repo):
    script = "import torch\ntorch.func.grad(lambda x: print('loss 0.5') or x * 2)(torch.ones(()))"
    repo.commit({"fit.py": script})
    report = Report.model_validate_json(run(repo, "--counts", "1", "--", "python fit.py").stdout)
    assert report.tests[0].outcomes == {1: Status.PASSED}
