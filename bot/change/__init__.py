"""A diff, turned into the changed lines and the tests that they reach."""
