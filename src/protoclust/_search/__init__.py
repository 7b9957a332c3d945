"""Prepares the kernels' searches for nearest centres."""
