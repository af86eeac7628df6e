"""A probe process, or a Python process that one of its tests started, from the job file to its exit."""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import resource
import sys
from functools import partial
from typing import TYPE_CHECKING

from .failure import read_sizes_before_teardown
from .instruments import Instruments
from .job import Job
from .ranks.launched import become_ranks
from .record.ranks.recorder import RankRecorder
from .session import Session
from .start.children import Children
from .start.handover import JOB_VARIABLE

if TYPE_CHECKING:
    from .start.preload import Preloaded


def probe(job_file: str, preloaded: Preloaded) -> None:
    job = Job.read(job_file)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    if importlib.util.find_spec("pytest") is None:
        sys.exit(
            f"pytest is not installed for {sys.executable}; name the project's interpreter with --python"
        )
    rank = become_ranks(job.count) if job.launched else 0
    instruments = _instrument(job, preloaded, is_child=False)
    folders = [os.getcwd(), *(entry for entry in sys.path if entry.startswith(job.root))]
    if preloaded and preloaded.is_shadowed(folders, job.origin):
        instruments.give_up_preload({})
    _run(Session(job_file, instruments, rank))


def child(preloaded: Preloaded | None) -> None:
    job_file = os.environ[JOB_VARIABLE]
    job = Job.read(job_file)
    instruments = _instrument(job, preloaded, is_child=True)
    if job.record:
        RankRecorder(job, instruments, is_child=True)
    Children(job_file)


def _instrument(job: Job, preloaded: Preloaded | None, is_child: bool) -> Instruments:
    instruments = Instruments(job, preloaded, is_child)
    instruments.imports.after("torch", partial(read_sizes_before_teardown, instruments.project))
    return instruments


def _run(session: Session) -> None:
    import pytest

    from .plugin import Plugin

    if int(pytest.__version__.split(".")[0]) < 7:
        sys.exit(f"pytest 7 or newer is needed, not {pytest.__version__}")
    job = session.instruments.job
    args = [*job.pytest_args, "--maxfail=0", "--continue-on-collection-errors", "--tb=no", "--color=no"]
    args += [f"--basetemp={session.basetemp}", *(os.path.join(job.root, path) for path in job.files)]
    # As under `python -m pytest`. Libraries that parse flags lazily would choke on ours.
    sys.path.insert(0, os.getcwd())
    sys.argv = ["pytest"]
    pytest.main(args, plugins=[Plugin(session)])
    session.end()
