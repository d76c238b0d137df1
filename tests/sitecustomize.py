"""Every subprocess of the tests loads this, from the path that `support.processes` gives it."""

import atexit
import gc

# With a framework loaded, Python's last collections take seconds. This runs after all other
# exit handlers, and leaves them nothing to look at.
atexit.register(gc.freeze)
