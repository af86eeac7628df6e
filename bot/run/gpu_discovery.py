"""Finds the GPUs that this process was given."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bot.model import Platform, UsageError
from bot.policy.fields import MAX_COUNT
from bot.run.gpus import Gpus

SIMULATED = "RANKSWEEP_SIMULATED_GPUS"
TOOL_SECONDS = 60
_NVIDIA_LINE = re.compile(r"^\s*(?:GPU (\d+):|MIG ).*\(UUID: ([^)]+)\)", re.MULTILINE)
_ROCM_AGENT = re.compile(r"^Agent \d+", re.MULTILINE)
_ROCM_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


class NoGpu(Exception):
    """The message says why there is none."""


@dataclass(frozen=True)
class _Device:
    # Its index, and its UUID where it has one. A MIG instance goes by the index of its card.
    index: str
    uuid: str = ""
    # What a lease calls it.
    id: str = ""


def find_gpus(env: Mapping[str, str]) -> Gpus:
    if pretended := env.get(SIMULATED, "").strip():
        if not re.fullmatch("[0-9]{1,3}", pretended) or not 1 <= int(pretended) <= MAX_COUNT:
            raise UsageError(f"{SIMULATED}={pretended}: expected a number from 1 to {MAX_COUNT}")
        return Gpus(Platform.SIMULATED, [str(index) for index in range(int(pretended))])
    # Slurm may set the variables of both vendors, so the tools decide which one is here.
    causes = []
    for find in (_nvidia, _amd):
        try:
            return find(env)
        except NoGpu as cause:
            causes.append(str(cause))
    return _unlisted(env, "; ".join(causes))


def _nvidia(env: Mapping[str, str]) -> Gpus:
    cards: list[_Device] = []
    instances: list[_Device] = []
    for index, uuid in _NVIDIA_LINE.findall(_ask(["nvidia-smi", "-L"], env)):
        if index:
            cards.append(_Device(index, uuid, uuid))
        elif cards:
            instances.append(_Device(cards[-1].index, uuid, uuid))
    split = {instance.index for instance in instances}
    whole = [card for card in cards if card.index not in split]
    if not cards:
        raise NoGpu("nvidia-smi lists no GPU")
    given = _visible(env, "CUDA_VISIBLE_DEVICES", [*whole, *instances])
    # A MIG instance cannot share a process with whole cards.
    usable = [device for device in given if device in whole] or given
    # DeepSpeed, for one, reads the variable as integers. Beside MIG, CUDA's indices are not nvidia-smi's.
    ids = [device.id if instances else device.index for device in usable]
    return Gpus(Platform.CUDA, ids, by_bus=True)


def _amd(env: Mapping[str, str]) -> Gpus:
    # rocminfo shows only what the variable lets it, and the indices are those of the whole list.
    unfiltered = {name: value for name, value in env.items() if name not in _ROCM_VARIABLES}
    agents = _ROCM_AGENT.split(_ask(["rocminfo"], unfiltered))
    gpus = [agent for agent in agents if re.search(r"Device Type:\s+GPU", agent)]
    if not gpus:
        raise NoGpu("rocminfo lists no GPU")
    uuids = ["".join(re.findall(r"Uuid:\s+(GPU-[0-9a-f]+)\s", agent)) for agent in gpus]
    return _rocm(env, [_Device(str(index), uuid, str(index)) for index, uuid in enumerate(uuids)])


def _rocm(env: Mapping[str, str], devices: Sequence[_Device]) -> Gpus:
    """Applies the runtime's variable first. HIP's, or CUDA's in its place, counts within what that leaves."""
    left = _visible(env, "ROCR_VISIBLE_DEVICES", devices)
    renumbered = [_Device(str(index), device.uuid, device.id) for index, device in enumerate(left)]
    variable = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in env else "CUDA_VISIBLE_DEVICES"
    return Gpus(Platform.ROCM, [device.id for device in _visible(env, variable, renumbered)])


def _unlisted(env: Mapping[str, str], causes: str) -> Gpus:
    """Takes the variables at their word, for a container that has devices and no tool to list them."""
    named = [name for name in (*_ROCM_VARIABLES, "CUDA_VISIBLE_DEVICES") if name in env]
    if not named or any(_find_tool(tool, env) for tool in ("nvidia-smi", "rocminfo")):
        raise NoGpu(causes)
    entries = _entries(env[named[0]])
    # Without a list, an index and a UUID could be the same device.
    form = r"\d+" if entries[0].isdecimal() else "(GPU|MIG)-.+"
    devices = [_Device(entry, id=entry) for entry in entries if re.fullmatch(form, entry)]
    if named[0] in _ROCM_VARIABLES:
        numbered = [_Device(str(index), id=str(index)) for index in range(MAX_COUNT)]
        return _rocm(env, devices if named[0] == "ROCR_VISIBLE_DEVICES" else numbered)
    return Gpus(Platform.CUDA, [device.id for device in _visible(env, named[0], devices)])


def _visible(env: Mapping[str, str], variable: str, devices: Sequence[_Device]) -> list[_Device]:
    """Reads a variable as drivers do: a UUID may be cut short, and the first wrong entry ends the list."""
    if variable not in env:
        return list(devices)
    chosen: list[_Device] = []
    for entry in _entries(env[variable]):
        by_uuid = [d for d in devices if entry and d.uuid.lower().startswith(entry.lower())]
        found = [device for device in devices if device.index == entry][:1] or by_uuid
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    if not chosen:
        raise NoGpu(f"{variable}={env[variable][:200]!r} names no GPU of this machine")
    return chosen


def _entries(value: str) -> list[str]:
    return [entry.strip() for entry in value.split(",")]


def _find_tool(name: str, env: Mapping[str, str]) -> str | None:
    # ROCm's packages do not always put their tools on the PATH.
    return shutil.which(name, path=f"{env.get('PATH', '')}:{env.get('ROCM_PATH', '/opt/rocm')}/bin")


def _ask(command: Sequence[str], env: Mapping[str, str]) -> str:
    name, *args = command
    if not (tool := _find_tool(name, env)):
        raise NoGpu(f"{name} is not installed")
    try:
        done = subprocess.run([tool, *args], env=env, input=b"", capture_output=True, timeout=TOOL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoGpu(f"{name} failed: {error}") from None
    if done.returncode:
        said = " ".join((done.stdout + done.stderr).decode(errors="replace").split())
        raise NoGpu(f"{name} failed: {said[:300] or f'status {done.returncode}'}")
    return done.stdout.decode(errors="replace")
