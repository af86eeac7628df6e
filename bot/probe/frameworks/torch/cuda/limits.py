"""Recognises errors that may come from the simulation, and not from the code under review."""

import linecache
import re
import traceback

from ....project import Project, is_ours
from ..errors import WRONG_ON_NCCL
from .devices import InvalidDevice

_ABOUT_DEVICES = re.compile(r"cuda|\bcpu\b|\bgpus?\b|gloo|nccl|accelerator|triton|same device", re.IGNORECASE)
_ON_CPU = re.compile(r"\bcpu\b")
_CHECKS_DEVICE = re.compile(
    r"is_cuda|is_pinned|get_device\(|\.device\b(?!_)(\.type|\.index)?\s*(==|!=|,|in\b|not\b)"
    r"|[=!]= ?\S+\.device\b"
)
_ABOUT_SIZES = re.compile(r"divi[sd]|multiple of|evenly", re.IGNORECASE)
_REFUSED = "_ranksweep_refused"


def refusal(error: Exception) -> Exception:
    """Marks an error that the simulation raises because a GPU would."""
    vars(error)[_REFUSED] = True
    return error


def why_gpu_is_needed(error: BaseException, project: Project, invented: str | None) -> str | None:
    """Gives None if it would fail on a GPU too. `invented` names an answer that the simulation made up."""
    stack = list(traceback.walk_tb(error.__traceback__))
    said = "\n".join(str(error).splitlines()[:3])
    if not stack or isinstance(error, InvalidDevice) or _REFUSED in vars(error) or _ABOUT_SIZES.search(said):
        return None
    if any(re.search(pattern, said) for pattern in WRONG_ON_NCCL):
        return None
    summary = f"{type(error).__name__}: {said}".rstrip(": ").partition("\n")[0].partition(". ")[0][:300]
    frame, line = stack[-1]
    is_projects = bool(project.path(frame.f_code.co_filename))
    if (_ON_CPU if is_projects else _ABOUT_DEVICES).search(said) or isinstance(error, NotImplementedError):
        return summary
    # An argument or an attribute that the simulation lacks.
    if isinstance(error, (AttributeError, TypeError)) and _is_of_the_simulation(error, is_ours(frame)):
        return summary
    own = [(each, at) for each, at in stack if project.path(each.f_code.co_filename)]
    for frame, line in [stack[-1], *own[-1:]]:
        # The condition of a `raise` is on the line before.
        source = "".join(linecache.getline(frame.f_code.co_filename, at) for at in (line - 1, line))
        condition = source if re.search(r"\n\s*raise\b", source) else source.partition("\n")[2]
        if re.search(r"assert|raise", condition) and _CHECKS_DEVICE.search(condition):
            return f"it checks which device a tensor is on, and failed there with {summary}"
    if invented and isinstance(error, AssertionError):
        return f"{invented}, and it failed with {summary}"
    return None


def _is_of_the_simulation(error: BaseException, raised_here: bool) -> bool:
    owner = type(getattr(error, "obj", None))
    names_ours = re.search(r"<lambda>|\b(Stream|Event|(Nccl)?Options|Context|ProcessGroupNCCL)\b", str(error))
    is_missing_here = raised_here and isinstance(error, AttributeError)
    return bool(names_ours) or owner.__name__ == "SimpleNamespace" or is_missing_here
