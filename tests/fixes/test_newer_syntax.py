"""Rules and edits work on files that this Python cannot parse, and leave the newer syntax alone."""

import pytest

from bot.fixes.edits import candidates
from bot.model import Kind

NEWER = """\
import jax, torch
type Pair[T = int] = tuple[T, T]

def test_it[T: (int, str), *Ts](x, rank, world_size, row={"a": 1}):
    try: note = f"{row["a"]} {"\\n".join(row)}", t"{x}"; y = ones(6)
    except KeyError, TypeError: raise
    each = len(x) // world_size
    return x[rank * each : (rank + 1) * each].to(f"cuda:{row["a"].rank}")
"""


@pytest.mark.parametrize(
    ("finding", "old", "new"),
    [
        ({}, "ones(6)", "ones(6 * jax.device_count())"),
        (
            {"kind": Kind.DEVICE_BINDING, "line": 8, "by_global_rank": True},
            'row["a"].rank',
            "row['a'].rank % torch.cuda.device_count()",
        ),
    ],
)
def test_an_edit_changes_only_its_own_text(fault_in, finding, old, new):
    context = fault_in(NEWER, **finding)
    edited = context.code.project.edited(candidates(context)[0].splices)
    assert edited == {"test_it.py": NEWER.replace(old, new).encode()}


def test_a_rule_finds_the_bug_and_offers_a_fix_that_git_applies(repo):
    repo.searches = True
    repo.write({"share.py": NEWER.replace("test_it", "share")})
    [finding] = repo.report("--static-only", "share.py").findings
    repo.write({"fix.diff": finding.fix.diff.encode()})
    repo.git("apply", "fix.diff")
    assert (repo.root / "share.py").read_text().splitlines()[6] == "    if len(x) % world_size:"
