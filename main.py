"""Runs the `depthjax` program from a clone of the repository."""

from depthjax.cli.main import run

if __name__ == "__main__":
    run()
