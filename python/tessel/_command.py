"""The `tslc` command of an installed package."""

import os
import signal
import sys

from ._native import LIBRARY_PATH


def main() -> None:
    # Python ignores this signal, and a program that replaces it would go on doing so.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(LIBRARY_PATH.with_name("tslc"), ["tslc", *sys.argv[1:]])
