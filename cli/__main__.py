"""``python -m trainvitals.cli`` is the same as ``trainvitals``."""

import sys

from .main import main

if __name__ == "__main__":
    sys.exit(main())
