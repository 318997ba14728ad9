"""`python -m rankpump`."""

import sys

from rankpump._cli import main

if __name__ == "__main__":
    sys.exit(main())
