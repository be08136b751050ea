"""`python -m lcp_lab` is `lcp`, for launchers such as `torchrun -m`."""

from lcp_lab.cli.main import main

if __name__ == "__main__":
    main()
