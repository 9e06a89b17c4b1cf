"""Simulator back ends: each steps a worker's copies of an environment."""
