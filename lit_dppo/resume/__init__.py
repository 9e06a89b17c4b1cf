"""Going on from a stored run: resuming and fine-tuning."""
