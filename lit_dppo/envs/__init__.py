"""Environments: naming, spaces, back ends and reward shaping."""
