"""Turns outcomes into findings: detect, confirm, compare with the base, place and group."""
