"""Small summaries of large tensors, and the NumPy kernels that define them."""
