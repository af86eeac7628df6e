"""Keeps outcomes between reviews, so that a push reruns only what it touched."""
