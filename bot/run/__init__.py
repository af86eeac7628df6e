"""Runs entries on topologies. The rest of a review sees only `requests`, `results` and `topology`."""
