"""NCCL on top of gloo: what it allows beyond gloo, what it refuses, and the order in which it works."""
