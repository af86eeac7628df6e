"""Reads a script's launch line, and writes it anew for another number of devices and hosts."""

import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OPERATOR = re.compile(r"&&?|\|\|?|;|\d?>>?.*|<")
_PYTHON = re.compile(r"python[\d.]*")
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#.*""")
_KNOWN_START = re.compile(r"(\S*/)?(torchrun|accelerate|deepspeed|python[\d.]*)")
# Before a known start these add nothing, as the line runs in the project's environment.
_WRAPPERS = ("env", "time", "nohup", "exec", "uv", "run")
# A script's own option for the number of ranks that it spawns. Without "num", a 1 may be a device's index, or
# the number of hosts.
_OWN_SIZE = re.compile(
    r"((?<!\S)--(?:(?:num|n)[-_]?(?:gpus|devices|procs?|processes|ranks)|procs|processes"
    r"|(?:gpus|devices|world[-_]size)(?![= ]+1(?!\S)))[= ]+)[1-9]\d*(?!\S)"
)
_INTERPRETER = re.compile(r"(?<!\S)([^\s=]*/)?python[\d.]*(\s+-[uB])*(?=\s+[^\s&])")
_HERE = "127.0.0.1"


@dataclass(frozen=True)
class Launcher:
    # What Python runs for it, as an environment may lack its command.
    module: tuple[str, ...]
    # Its options that say how many processes there are and where they meet: with a value, and without.
    sizing: str
    flags: tuple[str, ...]
    # Ours in their place, and those added on several hosts.
    on_one: str
    on_several: str


_TORCHRUN = Launcher(
    ("torch.distributed.run",),
    r"nproc.*|nnodes|node-rank|rdzv-.*|master-.*|max-restarts|local-addr",
    ("standalone",),
    "--nproc-per-node={local}",
    f"--nnodes={{hosts}} --node-rank={{host}} --master-addr={_HERE}",
)
_ACCELERATE = Launcher(
    ("accelerate.commands.launch",),
    r"num-processes|num-machines|machine-rank|main-process-.*|gpu-ids|rdzv-.*|max-restarts",
    ("multi-gpu",),
    "--num_processes={count} --num_machines={hosts} --machine_rank={host} --gpu_ids=all",
    f"--main_process_ip={_HERE} --main_process_port=29500 --rdzv_backend=static",
)
_DEEPSPEED = Launcher(
    ("deepspeed.launcher.runner",),
    r"num-(gpus|accelerators|nodes)|hostfile|H|include|i|exclude|e|master-.*|node-rank|launcher",
    ("no-ssh", "force-multi"),
    "--num_gpus={local} --hostfile={hostfile}",
    f"--no_ssh --node_rank={{host}} --master_addr={_HERE}",
)
_LAUNCHERS = {
    "torchrun": _TORCHRUN,
    "torch.distributed.run": _TORCHRUN,
    # It differs in giving each rank `--local-rank`.
    "torch.distributed.launch": replace(_TORCHRUN, module=("torch.distributed.launch",)),
    "accelerate launch": _ACCELERATE,
    "accelerate-launch": _ACCELERATE,
    "accelerate.commands.launch": _ACCELERATE,
    "deepspeed": _DEEPSPEED,
}


@dataclass(frozen=True)
class LaunchLine:
    # From the repository's root.
    folder: str
    env: Mapping[str, str]
    launcher: Launcher | None
    # The launcher's options that we keep; then the script or `-m MODULE`, or with no launcher the command.
    options: tuple[str, ...]
    program: tuple[str, ...]

    @property
    def is_python(self) -> bool:
        return not self.launcher and self.program[0] == "python"

    @property
    def module(self) -> str:
        """What it runs with `-m`, if it does."""
        before = [*takewhile(lambda word: not word.endswith(".py"), self.program)]
        names = (name for flag, name in pairwise(before) if flag in ("-m", "--module"))
        return next(names, "") if self.launcher or self.is_python else ""

    @property
    def file(self) -> str:
        """The Python file that it starts, if it names one with no placeholder."""
        words = self.program[1:] if self.is_python else self.program if self.launcher else ()
        first = next((word for word in words if not word.startswith("-")), "")
        return first if first.endswith(".py") and not self.module and not PLACEHOLDER.search(first) else ""

    def commands(
        self, count: int, hosts: int, hostfile: str, values: Mapping[str, object]
    ) -> list[list[str]]:
        """Gives a command for each host. A value stays one word, whatever it holds."""
        found = []
        for host in range(hosts):
            start: list[str] = []
            if launcher := self.launcher:
                sizes = {"count": count, "local": count // hosts, "hosts": hosts, "host": host}
                ours = f"{launcher.on_one} {launcher.on_several * (hosts > 1)}".split()
                ours += ["--multi_gpu"] * (count > 1 and self._leaves_the_kind_open)
                start = ["python", "-m", *launcher.module]
                start += [filled(each, {**sizes, "hostfile": hostfile}) for each in ours]
            found.append([*start, *(filled(each, values) for each in (*self.options, *self.program))])
        return found

    @property
    def _leaves_the_kind_open(self) -> bool:
        kinds = (each for each in self.options if re.match("--(config.file|use.|cpu$)", each))
        return self.launcher is _ACCELERATE and not any(kinds)


def filled(text: str, values: Mapping[str, object]) -> str:
    return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)


def check_placeholders(text: str, known: Collection[str]) -> None:
    for name in (name for name in PLACEHOLDER.findall(text) if name not in known):
        names = ", ".join(f"{{{each}}}" for each in known)
        raise ValueError(
            f"unknown placeholder {{{name}}}; there are {names}, and others can be listed in `axes`"
        )


def as_one_line(text: str) -> str:
    """Takes out a shell's comments and line continuations."""
    return _QUOTED_OR_COMMENT.sub(lambda found: found[1] or "", re.sub(r"\\\r?\n", " ", text)).strip()


def read_launch_line(text: str) -> LaunchLine:
    """Raises a ValueError that says what to change."""
    text = as_one_line(text)
    words, folder = shlex.split(text), ""
    if words[:1] == ["cd"] and words[2:3] == ["&&"]:
        folder, words = posixpath.normpath(words[1]), words[3:]
        if folder.startswith(("/", "..", "~")):
            raise ValueError("`cd` must lead to a folder inside the repository")
    _refuse_several_commands(text, words)
    before = [*takewhile(lambda word: _ASSIGNMENT.match(word) or word in _WRAPPERS, words)]
    if any(map(_KNOWN_START.fullmatch, words[len(before) :][:1])):
        words = [*filter(_ASSIGNMENT.match, before), *words[len(before) :]]
    variables = [*takewhile(_ASSIGNMENT.match, words)]
    if not (words := words[len(variables) :]):
        raise ValueError("expected a command, such as `torchrun --nproc-per-node {count} train.py`")
    env = dict(each.partition("=")[::2] for each in variables)
    # The number of devices is ours to set.
    env.pop("CUDA_VISIBLE_DEVICES", None)
    name = posixpath.basename(words[0])
    words = ["python", *words[1:]] if _PYTHON.fullmatch(name) else words
    flags = [*takewhile(lambda word: word in ("-u", "-B"), words[1:])]
    after = words[1 + len(flags) :]
    starts = {name: words[1:], " ".join([name, *words[1:2]]): words[2:]}
    starts |= {after[1]: after[2:]} if words[0] == "python" and after[:1] == ["-m"] and after[1:] else {}
    launcher, rest = next(
        ((_LAUNCHERS[key], starts[key]) for key in starts if key in _LAUNCHERS), (None, words)
    )
    if not launcher and words[0] != "python" and "{count}" not in text:
        raise ValueError(f"the number of processes that `{name}` starts cannot be set; {_how_to_size(words)}")
    options = [*takewhile(lambda word: not _begins_program(word), rest)] if launcher else []
    if not (program := rest[len(options) :]):
        raise ValueError("expected a .py file or `-m MODULE` after the launcher's options")
    if not launcher and "{count}" not in text:
        program = shlex.split(_OWN_SIZE.sub(r"\1{count}", shlex.join(program)))
    kept = _without_sizes(options, launcher) if launcher else ()
    return LaunchLine("" if folder == "." else folder, env, launcher, kept, tuple(program))


def under_torchrun(text: str) -> str:
    """Rewrites a line that starts a file or a module with `python`."""
    return _INTERPRETER.sub("torchrun", text, count=1)


def _refuse_several_commands(text: str, words: Sequence[str]) -> None:
    operator = next(filter(_OPERATOR.fullmatch, words), None)
    if operator and operator not in ("&&", ";"):
        raise ValueError(f"expected one command; leave out `{operator}` and what follows")
    lines = [line for line in map(str.split, text.split("\n")) if any(map(_KNOWN_START.fullmatch, line))]
    # A line break inside quotes, as in a program for `-c`, is part of a word.
    starts_again = any(_KNOWN_START.fullmatch(line[0]) for line in lines[1:]) and "\n" not in "".join(words)
    if operator or starts_again:
        raise ValueError("expected one command; put what must run first in `prepare`")


def _how_to_size(words: Sequence[str]) -> str:
    wrapper = [*takewhile(lambda word: not _KNOWN_START.fullmatch(word), words)]
    if len(wrapper) < len(words):
        return f"leave out `{shlex.join(wrapper)}`, or write {{count}} where that number goes"
    return (
        "begin with torchrun, accelerate launch, deepspeed or python, "
        "or write {count} where that number goes, as in `NGPU={count} bash train.sh`"
    )


def _begins_program(word: str) -> bool:
    return word in ("-m", "--module", "--no-python", "--no_python") or (
        word.endswith(".py") and word[0] != "-"
    )


def _without_sizes(options: Sequence[str], launcher: Launcher) -> tuple[str, ...]:
    kept, words = [], iter(options)
    for word in words:
        name, has_value, _ = word.lstrip("-").replace("_", "-").partition("=")
        if word.startswith("-") and re.fullmatch(launcher.sizing, name):
            _ = has_value or next(words, "")
        elif not word.startswith("-") or name not in launcher.flags:
            kept.append(word)
    return tuple(kept)
