"""Records values in PyTorch's ranks. Each sends what it saw at once, as it may be ended without notice."""
