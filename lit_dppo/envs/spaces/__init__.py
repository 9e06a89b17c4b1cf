"""Observation and action spaces, as the networks see them."""
