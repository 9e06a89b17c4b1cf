"""The actor in NumPy, so that workers need no torch."""
