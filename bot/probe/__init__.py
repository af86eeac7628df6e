"""Runs inside the project's interpreter, under the name `_ranksweep_probe`.

It may import only the standard library and pytest, must run on Python 3.10, and refers to its own modules
by relative imports: the project may have a package called `bot`.
"""
