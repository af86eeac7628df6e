"""A fork of a process that has imported a framework must pass for a new interpreter."""

import socket

from bot.model import Status
from bot.policy import Policy
from bot.selection.entries import PytestEntry
from tests.projects import outcomes
from tests.run.running import statuses, survey

PASSED = {1: Status.PASSED, 2: Status.PASSED}


def test_settings_made_before_the_import_hold_and_forks_draw_their_own_numbers(repo, tmp_path):
    conftest = """
        import os, sys

        assert "jax" not in sys.modules
        os.environ["JAX_ENABLE_X64"] = "1"
    """
    test = f"""
        import jax
        import numpy as np

        def test_it():
            print(np.random.rand(), file=open({str(tmp_path / "draws")!r}, "a"))
            assert jax.numpy.ones(1).dtype == "float64"
    """
    repo.write({"conftest.py": conftest, "test_it.py": test})
    assert outcomes(repo.report("--counts", "1,2")) == {"test_it": PASSED}
    assert len(set((tmp_path / "draws").read_text().split())) == 2


def test_the_projects_own_version_of_a_loaded_package_wins(repo):
    test = "import opt_einsum\n\ndef test_it():\n    assert opt_einsum.OURS\n"
    repo.write({"opt_einsum.py": "OURS = True", "test_it.py": test + "'''\nimport jax\n'''\n"})
    assert outcomes(repo.report("--counts", "1,2")) == {"test_it": PASSED}


def test_a_server_of_the_test_moves_from_a_port_that_is_taken(repo):
    with socket.create_server(("127.0.0.1", 0)) as other_sweep:
        test = f"""
            import socket

            ADDRESS = {other_sweep.getsockname()}

            def serve(request):
                return socket.create_server(ADDRESS)

            def test_it(request):
                with serve(request) as server, socket.create_connection(ADDRESS) as client:
                    server.settimeout(20)
                    server.accept()[0].sendall(b"ours")
                    assert client.recv(4) == b"ours"
        """
        repo.write({"test_it.py": test})
        report = repo.report("--counts", "1,2")
    assert (outcomes(report), report.unchecked) == ({"test_it": PASSED}, ())


def test_a_forked_rank_runs_its_command_as_python_would(repo):
    test = """
        import os, subprocess, sys

        def test_it():
            for command in ("folder", "script.py"):
                subprocess.run([sys.executable, command], env={**os.environ, "RANK": "0"}, check=True)
            assert open("left-open").read() == "1"
    """
    script = "__builtins__.print()\nfile = open('left-open', 'w+b')\nfile.write(b'1')"
    repo.write({"test_it.py": test, "folder/__main__.py": "", "script.py": script})
    grid = survey(repo.root, [PytestEntry("test_it.py")], Policy(counts=(1,)))
    assert statuses(grid) == {"test_it.py::test_it": [Status.PASSED]}
