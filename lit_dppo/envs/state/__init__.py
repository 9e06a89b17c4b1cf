"""Saves an environment in mid-episode, and restores it."""
