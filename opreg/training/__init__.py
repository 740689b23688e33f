"""Autograd and compilers. Each module is imported only once its framework needs it."""
