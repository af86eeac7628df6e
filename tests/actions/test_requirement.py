import json

import pytest

from bot.actions.requirement import from_origin, pinned_version
from bot.model import UsageError

GIT = {"url": "https://example.com/ranksweep", "vcs_info": {"vcs": "git", "commit_id": "abc123"}}
WHEEL = {
    "url": "https://example.com/ranksweep-1-py3-none-any.whl",
    "archive_info": {"hashes": {"sha256": "f0"}},
}


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (GIT, "git+https://example.com/ranksweep@abc123"),
        ({**GIT, "subdirectory": "tool"}, "git+https://example.com/ranksweep@abc123#subdirectory=tool"),
        (WHEEL, f"{WHEEL['url']}#sha256=f0"),
    ],
)
def test_the_runner_gets_what_is_installed_here(origin, requirement):
    assert from_origin(json.dumps(origin)) == requirement


@pytest.mark.parametrize("origin", [None, "{", json.dumps({"url": "file:///src", "dir_info": {}})])
def test_an_unknown_origin_says_what_to_set(origin):
    with pytest.raises(UsageError, match="set RANKSWEEP_REQUIREMENT"):
        from_origin(origin)


@pytest.mark.parametrize(
    "given", ["git+ssh://git@example.com/r@abc", "ranksweep @ https://example.com/r.whl", "/opt/r.whl"]
)
def test_the_operator_may_say_where_it_is(given):
    assert pinned_version({"RANKSWEEP_REQUIREMENT": f" {given}\r\n"}) == given


@pytest.mark.parametrize("given", ["ranksweep", "ranksweep==0.1.0", "git+https://token@example.com/r@abc"])
def test_a_bare_name_or_a_credential_is_refused(given):
    with pytest.raises(UsageError, match="set RANKSWEEP_REQUIREMENT") as refusal:
        pinned_version({"RANKSWEEP_REQUIREMENT": given})
    assert "token" not in str(refusal.value)
