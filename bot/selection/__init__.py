"""Selects the entries that a change reaches."""
