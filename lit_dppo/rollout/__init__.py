"""Rollout workers and their pools. They import torch only for networks that need it."""
