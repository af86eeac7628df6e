"""The script that the project's interpreter starts.

Its arguments are those of `start.server.serve`; or, for a rank that cannot be a fork, its job and its number.
"""

import sys

NAME = "_ranksweep_probe"


def load(module: str) -> object:
    """Imports a module of the probe under a private name, as the project may have a package called `bot`."""
    import importlib.util
    import os

    if NAME not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            NAME, os.path.join(os.path.dirname(__file__), "__init__.py")
        )
        assert spec
        sys.modules[NAME] = importlib.util.module_from_spec(spec)
    return importlib.import_module(NAME + "." + module)


def boot() -> None:
    # Python put this folder first on the path, where it would shadow the project's modules.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    if sys.hexversion < 0x030A0000:
        sys.exit("the project's interpreter must be Python 3.10 or newer, not " + sys.version.split()[0])
    if sys.argv[1].isdigit():
        vars(load("start.server"))["serve"](int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
    else:
        vars(load("main"))["run_job"](sys.argv[1], int(sys.argv[2]), None)


if __name__ == "__main__":
    boot()
