"""Runs the selected tests at each count, through the probe, and collects how they end."""
