"""Sparse arrays and groupings, which reach an op as the plain tensors that are their parts."""
