"""The verdict that ends a run: whether it has learnt, and if not, why."""
