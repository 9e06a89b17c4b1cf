"""A run in progress: its state, the two drivers, ranks, signals and the run folder."""
