"""The `tensorlathe` command."""

import signal
import sys

from . import _engine


def main() -> int:
    # Python's handler of Ctrl+C would not run until the engine returns, so the default action is restored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _engine.main(["tensorlathe", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
