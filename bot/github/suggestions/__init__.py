"""Offers a finding's fix as a suggested change, which one click applies."""
