"""Resolves review threads, which only GraphQL can."""

from collections.abc import AsyncIterator, Collection

from pydantic import AliasPath, Field

from bot.github.client import Client
from bot.model import Frozen

_THREADS = """query Threads($owner: String!, $name: String!, $pull: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $pull) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { id isResolved comments(first: 1) { nodes { id } } }
} } } }"""
_RESOLVE = """mutation Resolve($thread: ID!) {
  resolveReviewThread(input: {threadId: $thread}) { thread { id } }
}"""
_LIST = ("repository", "pullRequest", "reviewThreads")


class _Thread(Frozen):
    id: str
    resolved: bool = Field(validation_alias="isResolved")
    opener: str = Field(default="", validation_alias=AliasPath("comments", "nodes", 0, "id"))


class _Page(Frozen):
    threads: list[_Thread] = Field(validation_alias=AliasPath(*_LIST, "nodes"))
    more: bool = Field(validation_alias=AliasPath(*_LIST, "pageInfo", "hasNextPage"))
    end: str | None = Field(validation_alias=AliasPath(*_LIST, "pageInfo", "endCursor"))


async def resolve_threads(client: Client, pull: int, openers: Collection[str]) -> None:
    """`openers` are the node ids of their first comments. Refused, unless the App may write contents."""
    async for thread in _threads(client, pull):
        if thread.opener in openers and not thread.resolved:
            await client.graphql(_RESOLVE, {"thread": thread.id})


async def _threads(client: Client, pull: int) -> AsyncIterator[_Thread]:
    owner, _, name = client.repository.name.partition("/")
    more, after = True, None
    while more:
        which = {"owner": owner, "name": name, "pull": pull, "after": after}
        page = _Page.model_validate(await client.graphql(_THREADS, which))
        more, after = page.more, page.end
        for thread in page.threads:
            yield thread
