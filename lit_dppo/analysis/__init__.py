"""Judges environments, policies and runs: diagnosis, scores, curves and sweeps."""
