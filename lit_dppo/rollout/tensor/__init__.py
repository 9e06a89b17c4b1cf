"""Rollouts from simulators that run on the learner's device."""
