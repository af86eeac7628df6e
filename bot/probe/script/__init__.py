"""Runs a launch line as a test."""
