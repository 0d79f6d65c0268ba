"""`signalled SIGNALS AFTER EVENT N MODULE ARGUMENTS...` runs a module, which sends itself signals at a chosen event.

An event is a file operation, or a write to standard error. The signals come at the Nth event that matches EVENT,
counting from the first that matches AFTER. A signal from another process would arrive at no exact moment.
"""

import re
import runpy
import signal
import sys

if __name__ == "__main__":
    names, after, wanted, count = sys.argv[1:5]
    del sys.argv[:5]
    is_counting, left, write = False, int(count), sys.stderr.write

    def watch(event, arguments):
        global is_counting, left
        if left and event.startswith(("open", "os.", "shutil.", "stderr")) and event != "os.kill":
            operation = f"{event} {arguments}"
            is_counting |= bool(re.search(after, operation))
            if is_counting and re.search(wanted, operation):
                left -= 1
                for name in () if left else names.split(","):
                    signal.raise_signal(signal.Signals[name])

    def watch_and_write(text):
        watch("stderr", text)
        return write(text)

    sys.addaudithook(watch)
    sys.stderr.write = watch_and_write
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
