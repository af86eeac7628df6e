"""The command as a newcomer types it."""

import os
import shlex
import subprocess
import sys

import pytest

from bot.cli import main
from tests.projects import LOSSY

FIXED_BATCH = """
    import jax

    def build(batch=None):
        return jax.numpy.ones(batch or jax.device_count())

    def test_it():
        build(batch=8)
"""


@pytest.fixture
def ranksweep(repo, monkeypatch, capsys):
    """Gives a command's status and all that it prints."""
    monkeypatch.chdir(repo.root)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name, value in repo.env.items():
        monkeypatch.setenv(name, value)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as ending:
            status = ending.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "say what a kind of finding means"),
        ("check --staticonly", "unrecognized arguments: --staticonly; did you mean --static-only?"),
        ("check -k small", "usage: ranksweep check"),
        ("check -k small", "pytest's options go in the config's `pytest_args`"),
        ("check --static-only . --also @none", "--also @none: No such file or directory"),
        ("run torchrun --nproc-per-node 2 train.py", "put `--` before the launch line"),
        ("run -- torchrun trian.py", "trian.py: no such file"),
        ("run -- 'cd sub && python trian.py'", "sub/trian.py: no such file"),
        ("run --static-only -- python -m json.tool", "starts no Python file of the project"),
        ("check --static-only script:trian", "script:trian: the config has no such script"),
    ],
)
def test_a_mistake_is_status_2_and_says_what_to_do(ranksweep, line, said):
    status, output = ranksweep(line)
    assert status == 2
    assert said in output


def test_paths_may_stand_on_both_sides_of_an_option(repo, ranksweep):
    repo.write({"a.py": "", "b.py": LOSSY})
    assert "--> b.py:" in ranksweep("check a.py --static-only b.py")[1]


@pytest.mark.parametrize(
    "line", ["run --static-only -- torchrun train.py", "check script:train --static-only"]
)
def test_the_rules_alone_read_a_scripts_file(repo, ranksweep, line):
    repo.write({"train.py": LOSSY, ".github/ranksweep.yml": "scripts:\n  - run: torchrun train.py"})
    assert "warning[dropped-tokens]" in ranksweep(line)[1]


def test_a_check_that_fails_by_the_rules_alone_says_that_no_test_was_run(repo, ranksweep):
    repo.write({"a.py": LOSSY, ".github/ranksweep.yml": "fail_on: warning"})
    status, output = ranksweep("check a.py --static-only")
    assert status == 1
    assert output.endswith("Depends on the device count: 1 warning by the rules alone; no test was run\n")


@pytest.mark.parametrize("options", ["--counts 1,3", "--config 'my config.yml'"])
def test_the_command_of_a_finding_repeats_the_options_that_it_needs(repo, ranksweep, options):
    repo.write({"test_it.py": FIXED_BATCH, "my config.yml": "counts: [1, 3]"})
    first = ranksweep(f"check . --static-only {options}")
    assert ranksweep(first[1].partition("see it: ranksweep ")[2].splitlines()[0]) == first
    assert options not in ranksweep(f"check . --static-only --format json {options}")[1]


@pytest.mark.parametrize("arguments", [["explain", "hang"], ["check", "--static-only", "."]])
def test_a_reader_that_has_gone_ends_it_quietly(repo, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-I", "-m", "bot", *arguments]
    done = subprocess.run(
        command, cwd=repo.root, env=os.environ | repo.env, stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_is_named_and_is_not_taken_for_a_finding(repo):
    command = [sys.executable, "-I", "-m", "bot", "check", "--static-only", "."]
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            command, cwd=repo.root, env=os.environ | repo.env, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (3, "ranksweep: [Errno 28] No space left on device\n")


def test_ctrl_c_while_the_modules_load_gives_no_traceback():
    program = """if True:
        import signal, sys, bot.cli
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(lambda event, args: event == "import" and signal.raise_signal(signal.SIGINT))
        sys.exit(bot.cli.main())
    """
    done = subprocess.run([sys.executable, "-I", "-c", program, "explain"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_path_that_the_rules_cannot_read_is_listed(repo, ranksweep):
    repo.write({"notes.txt": ""})
    assert "it is not a Python file" in ranksweep("check notes.txt --static-only")[1]


def test_a_clone_that_is_too_shallow_is_said_to_be(repo, ranksweep):
    repo.commit({"a.py": ""})
    repo.git("switch", "-qc", "change")
    repo.commit({"b.py": ""})
    (repo.root / ".git/shallow").write_text(repo.git("rev-parse", "HEAD").strip() + "\n")
    status, error = ranksweep("check --static-only")
    assert (status, "git fetch --unshallow" in error) == (2, True)
