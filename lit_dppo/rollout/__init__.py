"""Rollout workers and their pools. Nothing here imports torch or Lightning."""
