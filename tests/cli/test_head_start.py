import sys
from pathlib import Path

import pytest

from bot.cli.head_start import likely_python
from bot.model import Verdict

OWN = Path(sys.executable)


@pytest.mark.parametrize(
    ("arguments", "env", "python"),
    [
        (["tests", "--python", str(OWN), "--format=json"], {}, OWN),
        ([f"--python={sys.prefix}"], {}, Path(sys.prefix, "bin/python")),
        ([], {"VIRTUAL_ENV": sys.prefix}, Path(sys.prefix, "bin/python")),
        (["--static-only"], {"VIRTUAL_ENV": sys.prefix}, None),
        (["--python", "/bin/sh"], {}, None),
        (["--python"], {}, None),
        ([], {}, None),
    ],
)
def test_only_a_python_that_will_be_needed_is_started_early(arguments, env, python):
    assert likely_python(arguments, env) == python


def test_the_configured_variables_hold_from_the_start_of_the_interpreter(repo):
    test = "import sys\ndef test_it():\n    assert sys.flags.hash_randomization and sys.flags.dev_mode\n"
    config = "env: {PYTHONHASHSEED: 7, PYTHONDEVMODE: 1}"
    repo.write({"test_it.py": test, ".github/ranksweep.yml": config})
    assert repo.report("--counts", "1,2").verdict is Verdict.PASSED
