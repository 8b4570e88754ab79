"""`python -m asrpipe.evaluate CKPT`, the same as `asrpipe evaluate CKPT`."""

import sys

from asrpipe.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
