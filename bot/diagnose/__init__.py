"""Turns results into evidence, and evidence into causes. Nothing here runs the project's code."""
