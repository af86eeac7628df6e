"""Watches what each rank is doing, so that the parent can tell a deadlock from a slow rank."""
