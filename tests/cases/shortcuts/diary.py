import json
import os
from pathlib import Path


def note(what):
    # How many reruns there are depends on whether the sweep is slow enough to confirm a failure early.
    if json.loads(Path(os.environ["RANKSWEEP_JOB"]).read_text())["only"] is not None and what.endswith(
        "collected"
    ):
        return
    with open(os.environ["DIARY"], "a") as diary:
        print(what, file=diary)
