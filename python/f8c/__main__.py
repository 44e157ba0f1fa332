"""The `f8c` command, which is also `python -m f8c`."""

import os
import signal
import sys

from f8c import _native


def main() -> int:
    # Python's handlers would hold a signal back until the whole command had finished.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    return _native.run_command([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
