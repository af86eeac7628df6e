"""The script that the project's interpreter starts. Its one argument is the job file."""

import sys


def boot() -> None:
    # Python put this folder first on the path, where it would shadow the project's modules.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    if sys.hexversion < 0x030A0000:
        sys.exit("the project's interpreter must be Python 3.10 or newer, not " + sys.version.split()[0])

    import importlib.util
    import os

    name = "_ranksweep_probe"
    spec = importlib.util.spec_from_file_location(
        name, os.path.join(os.path.dirname(__file__), "__init__.py")
    )
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    importlib.import_module(name + ".main").main(sys.argv[1])


if __name__ == "__main__":
    boot()
