"""Finds the project's interpreter when none is named."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path


def default_python(root: Path, env: Mapping[str, str]) -> Path:
    environments = [env.get("VIRTUAL_ENV"), env.get("CONDA_PREFIX"), root / ".venv"]
    candidates = [os.path.join(folder, "bin/python") for folder in environments if folder]
    # Installed as a tool, ranksweep has an interpreter of its own, which is not the project's.
    if importlib.util.find_spec("pytest"):
        candidates.append(sys.executable)
    found = next(filter(None, map(shutil.which, [*candidates, "python3"])), None)
    return Path(found or sys.executable).absolute()
