"""Environments: naming, spaces, simulator back ends and reward shaping."""
