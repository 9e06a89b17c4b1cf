"""The two training loops, Trainer and Fabric, and what surrounds a run."""
