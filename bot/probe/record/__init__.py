"""Watches the project's functions while tests run: which ran, what went in and what came out."""
