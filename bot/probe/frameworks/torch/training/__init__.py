"""Watches PyTorch's training loops, and has one device repeat what several ranks did."""
