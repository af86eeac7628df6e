"""Simulated CUDA devices for PyTorch.

Every tensor is on the CPU, and PyTorch's own code is told so: it has CPU paths for DDP, FSDP and DTensor. The
project and other libraries are told of CUDA devices, and what they ask for is translated on the way in.
"""
