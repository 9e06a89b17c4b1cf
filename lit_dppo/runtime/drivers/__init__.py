"""The two training loops: Fabric's for `run`, and the Trainer's for `fit`."""
