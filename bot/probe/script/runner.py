"""In the probe's process: starts a launch line once for each host, and reports it as one test."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from ..instruments import Instruments
from ..protocol import (
    KILLED,
    Collected,
    Finished,
    Location,
    Outcome,
    PhaseEnded,
    ProbeJob,
    Raised,
    ScriptJob,
    Started,
    Stepped,
)
from ..start.children import Children
from ..start.handover import HOST_VARIABLE, SCRIPT_VARIABLE
from .progress import FOLDER, ProcessState, behind, states

POLL_SECONDS = 0.02
# Once one rank has made its last step, or one host has failed, the others get this long to do so too.
GRACE_SECONDS = 10
# A checkpoint that has got no new file for so long is taken to be whole.
QUIET_SECONDS = 1
# A script's `seconds` are CPU time, so that other work on the machine changes no result, within this factor.
MAX_SLOWDOWN = 4
# What torchrun says of the first rank that it finds dead.
_RANK_KILLED = "failed (exitcode: -9) local_rank"
_NATIVE_STACK = re.compile(r"@ +0x|PC: @|frame #\d+:|\*\*\* .* \*\*\*$")
_NO_STEP = "it ended before any update of the weights; if it is meant to, set `steps: 0`"


def run_script(instruments: Instruments, script: ScriptJob, job_file: str) -> None:
    job, send = instruments.job, instruments.channel.send
    send(Collected({script.test: Location(script.main, 1 if script.main else 0)}, {}, frozenset(job.files)))
    if script.test in job.done:
        return
    for folder in (FOLDER, "out"):
        Path(job.scratch, folder).mkdir()
    if job.hosts > 1:
        slots = (f"host{host} slots={job.local_count}\n" for host in range(job.hosts))
        Path(job.scratch, "hostfile").write_text("".join(slots))
    children = Children(job_file)
    instruments.shared.start(script.test)
    send(Started(script.test, False))
    start = time.monotonic()
    try:
        os.chdir(os.path.join(job.root, script.folder))
        os.environ["PWD"] = os.getcwd()
        script = replace(script, env={name: os.path.expandvars(each) for name, each in script.env.items()})
        stopped = _prepare(instruments, script) or _save(instruments, script, children)
        children.belong_to(job_file)
        outcome = stopped or _launch(instruments, script)
    except OSError as error:
        outcome = Outcome(
            status="not-run", why=instruments.project.without_scratch(f"it could not start: {error}")
        )
    instruments.end()
    send(Finished(script.test, replace(outcome, seconds=time.monotonic() - start)))


def _prepare(instruments: Instruments, script: ScriptJob) -> Outcome | None:
    env = {**os.environ, **script.env}
    if script.prepare and (status := subprocess.call(["bash", "-e", "-c", script.prepare], env=env)):
        return Outcome(
            status="not-run", why=f"`prepare` ended with status {status}: {_last_words(instruments)}"
        )
    return None


def _save(instruments: Instruments, script: ScriptJob, children: Children) -> Outcome | None:
    """Saves a checkpoint and resumes from it, both on the devices that save. Gives what went wrong."""
    job = instruments.job
    out, kept = Path(job.scratch, "out"), Path(job.scratch, "saved")
    # It saves after an update, so it is stopped at the next.
    phases = ((script.save, script.steps and script.steps + 1), (script.control, script.steps))
    for commands, steps in (each for each in phases if each[0]):
        phase = replace(script, commands=commands, steps=steps)
        file = Path(job.scratch, "phase.json")
        file.write_text(json.dumps(replace(job, count=script.saved_on, script=phase), default=vars))
        children.belong_to(str(file))
        outcome = _launch(instruments, phase, ends_all=True)
        if outcome.status != "passed":
            what = "saved" if commands is script.save else "resumed on as many devices"
            said = f"{outcome.raised.type}: {outcome.raised.message}" if outcome.raised else outcome.why
            instruments.channel.send(Started(script.test, False))
            why = f"its checkpoint, which must be in {{out}} within `steps`, could not be {what}"
            return Outcome(status="not-run", why=f"{why}: {said}".splitlines()[0])
        if commands is script.control:
            shutil.rmtree(out)
            kept.rename(out)
        elif script.control:
            shutil.copytree(out, kept, symlinks=True)
        instruments.channel.send(PhaseEnded())
        instruments.channel.send(Started(script.test, False))
    return None


def _wait_for_writes(folder: str) -> None:
    """Orbax and others save in the background, which goes on while the script is held at its last step."""
    deadline, before = time.monotonic() + GRACE_SECONDS, None
    while (files := [*os.walk(folder)]) != before and time.monotonic() < deadline:
        before = files
        time.sleep(QUIET_SECONDS)


def _end_all(job: ProbeJob, hosts: Sequence[subprocess.Popen[bytes]]) -> None:
    for file in Path(job.scratch, FOLDER).iterdir():
        if any(each.poll() is None for each in hosts):
            with suppress(ProcessLookupError):
                os.kill(int(file.name), signal.SIGKILL)
    for each in hosts:
        each.terminate()
        each.wait()
    for file in Path(job.scratch, FOLDER).iterdir():
        file.unlink()


def _launch(instruments: Instruments, script: ScriptJob, ends_all: bool = False) -> Outcome:
    job, hosts, prepared = instruments.job, [], os.environ["TMPDIR"]
    # Each host has a temporary folder of its own.
    folders = [prepared, *(f"{prepared}-of-host-{n}" for n in range(1, job.hosts))]
    for folder in filterfalse(os.path.exists, folders):
        shutil.copytree(prepared, folder, symlinks=True)
    for host, (program, *arguments) in enumerate(script.commands):
        env = {**os.environ, "TMPDIR": folders[host], **script.env}
        env |= {HOST_VARIABLE: str(host), SCRIPT_VARIABLE: "first"}
        hosts.append(
            subprocess.Popen([sys.executable if program == "python" else program, *arguments], env=env)
        )
    steps, deadline, began, is_too_long = 0, math.inf, math.inf, False
    while time.monotonic() < deadline and not is_too_long:
        time.sleep(POLL_SECONDS)
        statuses, known = [each.poll() for each in hosts], states(job)
        if (made := sum(each.steps for each in known)) > steps:
            steps, deadline, began = made, math.inf, min(began, time.monotonic())
            instruments.channel.send(Stepped())
        taken = time.monotonic() - began
        used = min(taken, max([taken / MAX_SLOWDOWN, *(each.seconds for each in known)]))
        is_too_long = used > (script.seconds or math.inf)
        stopped = [each for each in known if script.steps and each.steps >= script.steps]
        if None not in statuses or (stopped and len(stopped) >= stopped[0].size):
            break
        if stopped or any(statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    outcome = _outcome(known, next(filter(None, statuses), 0), instruments)
    if ends_all:
        if None in statuses and any(each.has_threads for each in known):
            _wait_for_writes(os.path.join(job.scratch, "out"))
        _end_all(job, hosts)
    if outcome.status != "passed":
        return outcome
    if is_too_long:
        return replace(outcome, status="not-run", why=f"it trains for more than {script.seconds:g} s")
    if stopped and None in statuses and (late := behind(known, script.steps)):
        return replace(outcome, status="not-run", why=f"{late} of its processes did not get to the last step")
    return replace(outcome, unrecorded=(_NO_STEP,)) if script.expects_steps and not steps else outcome


def _outcome(known: Sequence[ProcessState], status: int, instruments: Instruments) -> Outcome:
    seen = Outcome(
        status="passed",
        steps=max((each.steps for each in known), default=0),
        backends=tuple({backend: None for each in known for backend in each.seen.backends}),
        count_was_asked=any(each.seen.count_was_asked for each in known),
        pinned=any(each.seen.pinned for each in known),
    )
    if not status:
        return seen
    if status == -signal.SIGKILL or _RANK_KILLED in _end_of_log(instruments):
        return replace(seen, status="not-run", why=KILLED)
    # A launcher's own exception only says that a rank has failed.
    errors = (each.seen.raised for each in known if each.seen.raised and each.seen.raised.frames)
    exited = Raised("SystemExit", f"it ended with status {status}: {_last_words(instruments)}")
    return replace(seen, status="failed", raised=next(errors, exited))


def _end_of_log(instruments: Instruments) -> str:
    with open(os.path.join(instruments.job.scratch, "log"), "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 2**16))
        return log.read().decode(errors="replace")


def _last_words(instruments: Instruments) -> str:
    lines = [line.strip() for line in _end_of_log(instruments).splitlines() if line.strip()]
    # A native crash closes with its stack.
    lines = [*filterfalse(_NATIVE_STACK.match, lines)]
    # What C++ threw comes before what the other hosts say of the death.
    lines = [line for line in lines if line.startswith("what():")][:1] or lines
    # torchrun closes with a long account of its own.
    own = lines[: next((at for at, line in enumerate(lines) if "distributed/elastic" in line), len(lines))]
    return instruments.project.without_scratch((own or lines or ["it printed nothing"])[-1][:400])
