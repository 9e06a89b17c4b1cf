"""Reads and merges config files, recipes and flags, and builds what they describe."""
