"""Watches the compiled functions that take gradients, and has one device repeat what several did."""
