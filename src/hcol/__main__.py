"""`python -m hcol` is the `hcol` command."""

import sys

from hcol.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
