"""Follows names through the project, to find the tests that can run a changed function."""
