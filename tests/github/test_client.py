import asyncio

import pytest

from bot.github.repository import can_write, read_pull
from bot.github.transport import GitHubUnavailable, Refused, rate_limit_wait


async def test_one_token_serves_many_calls_and_only_this_repository(github, client, hosted, pull):
    await asyncio.gather(*(read_pull(client, pull.number) for _ in range(3)))

    assert [scope for _, scope in github.auth.tokens.values()] == [[hosted.id]]


async def test_token_near_its_end_is_replaced(github, client):
    github.auth.lifetime = 120

    assert await client.git_token() != await client.git_token()


async def test_revoked_token_is_not_used_twice(github, client, pull):
    await read_pull(client, pull.number)
    github.auth.tokens.clear()

    with pytest.raises(Refused, match="401: Bad credentials"):
        await read_pull(client, pull.number)
    assert (await read_pull(client, pull.number)).head == pull.head


@pytest.mark.parametrize("status", [500, 502, 520, None])
async def test_server_error_or_dropped_connection_is_worth_another_try(github, client, pull, status):
    github.spoil("get_pull", status=status, times=2)

    with pytest.raises(GitHubUnavailable):
        await read_pull(client, pull.number)


async def test_rate_limit_holds_back_every_call_of_the_installation(github, client, pull):
    github.spoil("get_pull", status=403, headers={"retry-after": "600"})
    with pytest.raises(GitHubUnavailable) as first:
        await read_pull(client, pull.number)

    with pytest.raises(GitHubUnavailable):
        await can_write(client, "maintainer")

    assert first.value.wait == 600
    assert "get_permission" not in github.calls


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (429, {"retry-after": "7", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "1300"}, "", 7),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1300"}, "", 300),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "900"}, "", 1),
        (403, {"x-ratelimit-remaining": "9", "x-ratelimit-reset": "1300"}, "A secondary rate limit", 60),
        (429, {"retry-after": "soon"}, "", 60),
        (403, {"x-ratelimit-remaining": "9"}, "Resource not accessible by integration", None),
        (404, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1300"}, "", None),
    ],
)
def test_wait_after_a_rate_limit(status, headers, message, wait):
    assert rate_limit_wait(status, headers, message, now=1000) == wait


async def test_write_access_follows_the_role(client, hosted):
    roles = ["admin", "maintain", "write", "triage", "read", "none"]
    hosted.permissions = {role: role for role in roles}

    writers = [login for login in [*roles, "dependabot[bot]"] if await can_write(client, login)]

    assert writers == ["admin", "maintain", "write"]
