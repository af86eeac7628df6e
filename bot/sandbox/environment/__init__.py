"""Builds and caches a project's virtual environment. `cache` runs on the host, and `build` in the sandbox."""
