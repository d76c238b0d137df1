"""Monitoring for hand-written PyTorch loops."""
