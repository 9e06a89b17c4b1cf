"""Gymnasium's vector environments: their autoreset modes, their `info` and their copies."""
