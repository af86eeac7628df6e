"""The entry points of a probe process, and of a Python process that one of its tests starts."""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import resource
import sys
from typing import TYPE_CHECKING

from .audit import on_audit
from .instruments import Instruments
from .protocol import ProbeJob
from .ranks.launcher import become_ranks
from .record.script import ScriptRecorder
from .script.runner import run_script
from .session import Session
from .start.children import Children, refuse_relaunch
from .start.handover import ANY_SEED, JOB_VARIABLE, SEED_VARIABLE
from .start.run_as_python import run_as_python

if TYPE_CHECKING:
    from .start.preload import Preloaded


def probe(job_file: str, preloaded: Preloaded) -> None:
    job = ProbeJob.read(job_file)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not (job.script or job.self_test) and importlib.util.find_spec("pytest") is None:
        sys.exit(
            f"pytest is not installed for {sys.executable}; name the project's interpreter with --python"
        )
    rank = become_ranks(job) if job.as_ranks else 0
    if job.as_ranks and job.own_hash_seeds:
        # Only a new interpreter takes a new seed.
        command = [sys.executable, os.path.join(os.path.dirname(__file__), "boot.py"), job_file, str(rank)]
        os.execve(sys.executable, command, {**os.environ, SEED_VARIABLE: str(rank + 1)})
    run_job(job_file, rank, preloaded)


def run_job(job_file: str, rank: int, preloaded: Preloaded | None) -> None:
    job = ProbeJob.read(job_file)
    faulthandler.enable()
    if job.own_hash_seeds:
        os.environ[SEED_VARIABLE] = ANY_SEED
    instruments = Instruments(job, preloaded, is_child=False)
    folders = [os.getcwd(), *(entry for entry in sys.path if entry.startswith(job.root))]
    if preloaded and preloaded.is_shadowed(folders, job.origin):
        instruments.give_up_preload({})
    # As under `python -m pytest`.
    sys.path.insert(0, os.getcwd())
    if job.self_test:
        instruments.adapters[job.self_test].run_self_test()
        os._exit(0)
    if job.script:
        run_script(instruments, job.script, job_file)
        os._exit(0)
    _run_pytest(Session(job_file, instruments, rank))


def child(preloaded: Preloaded | None) -> None:
    job_file = os.environ[JOB_VARIABLE]
    instruments = Instruments(ProbeJob.read(job_file), preloaded, is_child=True)
    if instruments.job.record:
        _record(instruments)
    Children(job_file)
    # The interpreter compiles its script natively, where nothing can be rewritten.
    if not preloaded and instruments.rewriter.rewrites(sys.argv[0]):
        run_as_python(sys.argv, {}, lambda: None)


def _record(instruments: Instruments) -> None:
    """Ranks record their own calls. A script that drives all devices from one process needs a recorder."""
    script = ScriptRecorder(instruments, instruments.progress) if instruments.progress else None
    for adapter in instruments.adapters.values():
        adapter.record(None if adapter.framework.uses_ranks else script)
    if script:
        script.begin()


def _run_pytest(session: Session) -> None:
    import pytest

    from .plugin import Plugin

    if int(pytest.__version__.split(".")[0]) < 7:
        sys.exit(f"pytest 7 or newer is needed, not {pytest.__version__}")
    job = session.instruments.job
    args = [*job.pytest_args, "--maxfail=0", "--continue-on-collection-errors", "--tb=no", "--color=no"]
    args += [f"--basetemp={session.basetemp}", *(os.path.join(job.root, path) for path in job.files)]
    # Libraries that parse flags lazily would choke on ours.
    sys.argv = ["pytest"]
    on_audit(refuse_relaunch, "subprocess.Popen")
    pytest.main(args, plugins=[Plugin(session)])
    session.end()
