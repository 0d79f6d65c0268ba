"""`killed TEXT MODULE ARGUMENTS` runs a module, and dies of SIGKILL as it writes TEXT to standard error.

A kill from outside would land as much later as its sender is slow.
"""

import runpy
import signal
import sys

if __name__ == "__main__":
    last_words, write = sys.argv[1], sys.stderr.write
    del sys.argv[:2]

    def write_or_die(text):
        if last_words in text:
            signal.raise_signal(signal.SIGKILL)
        return write(text)

    sys.stderr.write = write_or_die
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
