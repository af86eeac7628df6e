"""A finding's fix as a review comment that one click applies."""
