"""Data flow: a function, and the project's functions that it calls, read into terms. Nothing is run."""
