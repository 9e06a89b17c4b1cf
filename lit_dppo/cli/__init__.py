"""The command line, and `lit_dppo.train`, which shares its configuration."""
