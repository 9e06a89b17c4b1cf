"""Legged robots."""
