"""`python -m verified_pool.model` is the `verified-pool` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
