"""The `lcp` command line. `main` dispatches to a module for each command.

Those modules import PyTorch lazily, so that `--help` and argument errors are fast.
"""
