"""Fills in a script's placeholders for one topology."""

import shlex
from pathlib import Path

from bot.policy.launch import filled
from bot.policy.scripts import DEFAULT_STEPS
from bot.probe.protocol import ScriptJob
from bot.run.topology import Topology
from bot.selection.entries import ScriptEntry


def script_job(entry: ScriptEntry, topology: Topology, scratch: Path) -> ScriptJob:
    script, line = entry.script, entry.script.line
    values: dict[str, object] = {"count": topology.devices, "out": scratch / "out"}
    values |= dict.fromkeys(script.axis_names, 1) | dict(topology.axes)
    return ScriptJob(
        test=entry.test,
        main=entry.main,
        folder=line.folder,
        prepare=filled(script.prepare or "", {name: shlex.quote(str(each)) for name, each in values.items()}),
        commands=line.commands(topology.devices, topology.hosts, str(scratch / "hostfile"), values),
        env={name: filled(value, values) for name, value in line.env.items()},
        steps=DEFAULT_STEPS if script.steps is None else script.steps,
        expects_steps=bool(script.steps),
    )
