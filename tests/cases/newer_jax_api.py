"""A pytest plugin that gives an old JAX the names that the cases use."""

import functools

import jax

if not hasattr(jax, "shard_map"):
    from jax.experimental.shard_map import shard_map

    @functools.wraps(shard_map)
    def with_new_keywords(function, check_vma=True, **options):
        return shard_map(function, check_rep=check_vma, **options)

    jax.shard_map = with_new_keywords
