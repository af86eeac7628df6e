"""The runner's checkout: has git accept it, and finds the commit that an action's change is compared with."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from bot.actions.check import NoReport
from bot.analysis.git import GitError, commit, git, git_line, is_shallow


def accept_any_owner(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Gives the variable that makes git read a checkout of another user, as it is in a container.

    Some versions of git take `safe.directory` only from a file, so one is written into `folder`.
    """
    home = Path(env.get("HOME", "/"))
    usual = [Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git/config"), home / ".gitconfig"]
    file = folder / "gitconfig"
    if not shutil.which("git"):
        raise NoReport("the runner, or its container, has no git")
    for own in [env["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in env else usual:
        git(folder, "config", "--file", str(file), "--add", "include.path", os.path.abspath(own))
    # Each submodule would need an entry of its own. The job runs the checkout's code anyway.
    git(folder, "config", "--file", str(file), "safe.directory", "*")
    return {"GIT_CONFIG_GLOBAL": str(file)}


def checked_out(root: Path) -> str:
    try:
        return git(root, "rev-parse", "--verify", "HEAD").decode().strip()
    except GitError as error:
        raise NoReport(f"git cannot read the checkout: {error}") from None


def base_to_compare(root: Path, given: str, pull_base: str, pull_head: str) -> str:
    """Gives the base of an action's change. `pull_base` and `pull_head` are those of the event, if any."""
    is_of_pull = given == pull_base
    # A shallow clone hides the parents from all but the commit's own text.
    header = git(root, "cat-file", "commit", checked_out(root)).partition(b"\n\n")[0].decode(errors="replace")
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    # GitHub merges into the branch as it is now, and the event's base may be older.
    if is_of_pull and parents[1:] == [pull_head]:
        given, is_of_pull = parents[0], False
    # `pull_request_target` checks out the base branch, in which there would be nothing to find.
    if is_of_pull and pull_head and git_line(root, "merge-base", pull_head, "HEAD") != pull_head:
        raise NoReport(
            "the checkout does not hold the pull request's head. Run on `pull_request`, or give `base`"
        )
    if not is_shallow(root):
        return given
    if not is_of_pull and not commit(root, given) and re.fullmatch("[0-9a-f]{40,64}", given):
        git_line(root, "fetch", "--quiet", "--depth=1", "--no-recurse-submodules", "origin", given)
    # Without the fork point, what the base branch has gained since would pass for the change's.
    if not commit(root, given) or (is_of_pull and not git_line(root, "merge-base", given, "HEAD")):
        raise lacks_base()
    return given


def lacks_base() -> NoReport:
    return NoReport("the checkout lacks the base commit; give actions/checkout `fetch-depth: 0`")
