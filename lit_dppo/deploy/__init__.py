"""Using a trained policy: the checkpoint format, `Policy`, export and video."""
