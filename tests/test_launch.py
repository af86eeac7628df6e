"""Launch lines as people type them, and the topologies that are tried."""

import shlex

import pytest

from bot.policy import ConfigError, parse_policy
from bot.policy.launch import read_launch_line, under_torchrun
from bot.run.topology import Topology, layouts, named, on_hosts


def commands(line, count=4, hosts=1, **values):
    return list(
        map(shlex.join, read_launch_line(line).commands(count, hosts, "hostfile", {"count": count, **values}))
    )


@pytest.mark.parametrize(
    "line",
    [
        "torchrun --nproc-per-node 8 train.py --nnodes 3",
        "torchrun --standalone --nproc_per_node=gpu train.py --nnodes 3",
        "CUDA_VISIBLE_DEVICES=0,1 /opt/bin/torchrun --nproc {count} \\\r\n train.py --nnodes 3",
        "python3 -u -m torch.distributed.run --node_rank $N --rdzv-endpoint a:1 train.py --nnodes 3",
        "CUDA_VISIBLE_DEVICES=0\n  torchrun\n  train.py --nnodes 3",
        "uv run torchrun train.py --nnodes 3",
        "time env CUDA_VISIBLE_DEVICES=0 nohup uv run python -m torch.distributed.run train.py --nnodes 3",
        "# the user's run\ntorchrun train.py \\\n  --nnodes 3  # it's {small}\n",
    ],
)
def test_the_launchers_size_is_replaced_and_the_scripts_arguments_are_kept(line):
    assert commands(line) == ["python -m torch.distributed.run --nproc-per-node=4 train.py --nnodes 3"]
    assert read_launch_line(line).env == {}


@pytest.mark.parametrize(
    ("line", "second"),
    [
        ("torchrun --tee 3 -m pkg.train", "--nproc-per-node=2 --nnodes=2 --node-rank=1 "),
        (
            "accelerate launch --num_processes 8 --multi_gpu t.py",
            "--num_processes=4 --num_machines=2 --machine_rank=1 ",
        ),
        ("deepspeed --include localhost:0 t.py", "--num_gpus=2 --hostfile=hostfile --no_ssh --node_rank=1 "),
    ],
)
def test_each_host_gets_its_share(line, second):
    assert second in commands(line, hosts=2)[1]


def test_a_value_stays_one_word():
    (line,) = commands("python t.py --out {out}/m.pt --json '{\"a\": 1}' ${HOME}", out="a b; $(c)")
    assert shlex.split(line)[2:] == ["--out", "a b; $(c)/m.pt", "--json", '{"a": 1}', "${HOME}"]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("run: srun python t.py", "write {count} where that number goes"),
        (
            "run: torchrun t.py --tp {tp}",
            "unknown placeholder {tp}; there are {count}, {out}, and others can",
        ),
        ("run: torchrun t.py\n    axes: tp", "the axis `tp` is not in the launch line"),
        ("run: python a.py && python b.py", "put what must run first in `prepare`"),
        ("run: |\n      python a.py\n      torchrun b.py", "put what must run first in `prepare`"),
        ("run: torchrun t.py 2>&1 | tee log", "leave out `2>&1` and what follows"),
        ("run: poetry run torchrun t.py", "leave out `poetry run`"),
        ("run: bash train.sh", "as in `NGPU={count} bash train.sh`"),
        ("run: torchrun --standalone", "expected a .py file or `-m MODULE`"),
        ("run: cd ../up && python a.py", "inside the repository"),
        ("run: python 'a.py", "No closing quotation"),
        ("run: python a.py\n    step: 1", "did you mean `steps`?"),
    ],
)
def test_a_bad_script_says_what_to_change(script, said):
    with pytest.raises(ConfigError, match=r"ranksweep\.yml:[23]: ") as raised:
        parse_policy(f"scripts:\n  - {script}".encode())
    assert said in str(raised.value)


def test_a_line_is_kept_without_comments_and_continuations():
    text = b"scripts:\n- run: |\n    python t.py a#b \\\n      '# c' \"d # e\"  # {f}\n"
    assert shlex.split(parse_policy(text).scripts[0].run) == ["python", "t.py", "a#b", "# c", "d # e"]


def test_a_wrapper_stays_if_it_starts_no_launcher():
    assert commands("uv run ./train.sh {count}") == ["uv run ./train.sh 4"]


def test_axes_are_tried_alone_and_in_pairs():
    assert [each.axes for each in layouts([1, 2, 4, 8], ["tp", "cp"])] == [
        *((("tp", 2),), (("tp", 4),), (("cp", 2),), (("cp", 4),)),
        (("tp", 2), ("cp", 2)),
    ]
    assert layouts([1, 8], ["tp=2", "cp=1"]) == [Topology(8, axes=(("tp", 2),))]
    assert layouts([1], ["tp"]) == layouts([1, 4], []) == []


def test_hosts_get_two_devices_each_where_the_counts_allow():
    assert on_hosts([1, 2, 4, 8], [1, 2, 4]) == [Topology(4, 2), Topology(8, 4)]
    assert (
        named([Topology(1), *on_hosts([1, 2], [2])]) == "1 device; 2 hosts \N{MULTIPLICATION SIGN} 1 device"
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("python t.py --gpus 8 --steps 8", "python t.py --gpus 4 --steps 8"),
        ("python t.py --world_size=16 --num-devices 2", "python t.py --world_size=4 --num-devices 4"),
        (
            "python t.py --gpus 0 --devices 2,3 --to-gpus 2",
            "python t.py --gpus 0 --devices 2,3 --to-gpus 2",
        ),
        ("python t.py --nprocs {count} --gpus 2", "python t.py --nprocs 4 --gpus 2"),
    ],
)
def test_a_script_that_spawns_its_ranks_is_given_the_count(line, expected):
    assert commands(line) == [expected]


@pytest.mark.parametrize(
    ("line", "launched"),
    [
        ("python fit.py --python 3", "torchrun fit.py --python 3"),
        (
            "cd python && HOME=/opt/python .venv/bin/python3.12 -u fit.py",
            "cd python && HOME=/opt/python torchrun fit.py",
        ),
        ("uv run python -m jobs.fit", "uv run torchrun -m jobs.fit"),
    ],
)
def test_only_the_interpreter_gives_way_to_torchrun(line, launched):
    assert under_torchrun(line) == launched


@pytest.mark.parametrize(
    ("option", "size"),
    [("--procs 1", 4), ("--num-gpus 1", 4), ("--gpus 12", 4), ("--gpus 1", 1), ("--world-size 1", 1)],
)
def test_a_size_of_one_is_replaced_unless_it_may_be_an_index_or_the_hosts(option, size):
    assert commands(f"python t.py {option}") == [f"python t.py {option.split()[0]} {size}"]
