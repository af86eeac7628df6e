"""Scripts in the place of the vendors' tools."""

import os
import shlex


def tool(folder, name, output, status=0):
    """The variables that put it first on the PATH."""
    (folder / "bin").mkdir(exist_ok=True)
    script = folder / "bin" / name
    script.write_text(f"#!/bin/sh\necho {shlex.quote(output)}\nexit {status}\n")
    script.chmod(0o755)
    return {"PATH": f"{script.parent}:{os.environ['PATH']}", "ROCM_PATH": str(folder)}


def nvidia_smi(folder, output, status=0):
    return tool(folder, "nvidia-smi", output, status)
