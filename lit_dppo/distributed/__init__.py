"""DDP ranks: how they start, how they meet, and which devices they take."""
