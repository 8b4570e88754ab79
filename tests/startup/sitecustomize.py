"""Python runs this at the start of every process that a test starts, since conftest.py puts it on their path.

Those processes are short, and spend a fifth of their time on looking for garbage among torch's objects.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)  # spares the last collection
