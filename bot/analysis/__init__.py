"""Reads the project without running it: its files, their syntax and names, and the diff."""
