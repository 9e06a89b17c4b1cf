"""Using a trained policy: `Policy`, export and video."""
