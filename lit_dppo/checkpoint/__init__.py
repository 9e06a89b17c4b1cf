"""The checkpoint format, its migrations, and writes that a crash cannot tear."""
