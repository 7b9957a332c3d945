"""`python -m protoclust` is the `protoclust` command."""

import sys

from protoclust.cli import main

if __name__ == "__main__":
    sys.exit(main())
