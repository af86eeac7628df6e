"""Finds the causing line by trying edits, and proves a fix by running it."""
