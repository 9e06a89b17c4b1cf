"""The command line: argument parsing, and one file per command."""
