"""Fills in a script's placeholders for one topology."""

import shlex
from pathlib import Path

from bot.policy.launch import LaunchLine, filled, read_launch_line
from bot.probe.protocol import ScriptJob, TrainingJob
from bot.probe.training.session import STEPS
from bot.run.topology import Topology
from bot.selection.entries import ScriptEntry


def script_job(
    entry: ScriptEntry, topology: Topology, scratch: Path, training: TrainingJob | None
) -> ScriptJob:
    script, line, saved_on = entry.script, entry.script.line, topology.saved_on
    resume = read_launch_line(script.resume) if saved_on and script.resume else line
    values: dict[str, object] = {"count": topology.devices, "out": scratch / "out"}
    values |= dict.fromkeys(script.axis_names, 1) | dict(topology.axes)

    def commands(line: LaunchLine, count: int) -> list[list[str]]:
        return line.commands(count, topology.hosts, str(scratch / "hostfile"), values | {"count": count})

    steps = script.stops_after
    if training and training.paces is not None:
        # It ends by itself once it has repeated the ranks' steps.
        steps = 0
    elif training and training.is_steady:
        steps = min(steps or STEPS, STEPS)
    return ScriptJob(
        test=entry.test,
        main=entry.main,
        folder=line.folder,
        prepare=filled(script.prepare or "", {name: shlex.quote(str(each)) for name, each in values.items()}),
        commands=commands(resume, topology.devices),
        env={name: filled(value, values) for name, value in {**line.env, **resume.env}.items()},
        steps=steps,
        expects_steps=bool(script.steps),
        seconds=entry.seconds,
        saved_on=saved_on,
        save=commands(line, saved_on) if saved_on else [],
        control=commands(resume, saved_on) if saved_on and not topology.resumes_itself else [],
    )
