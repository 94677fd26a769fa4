"""The command-line interface: argument parsing, the commands and their output."""
