"""`jaxsumm`, which sends itself signals at a chosen file operation: `signalled SIGNALS AFTER EVENT N ARGUMENTS...`.

That is the Nth operation that matches EVENT, counting from the first that matches AFTER.
"""

import re
import signal
import sys

from jaxsumm.cli import main

if __name__ == "__main__":
    names, after, wanted, count = sys.argv[1:5]
    del sys.argv[1:5]
    is_counting, left = False, int(count)

    def watch(event, arguments):
        global is_counting, left
        if left and event.startswith(("open", "os.", "shutil.")) and event != "os.kill":
            operation = f"{event} {arguments}"
            is_counting |= bool(re.search(after, operation))
            if is_counting and re.search(wanted, operation):
                left -= 1
                for name in () if left else names.split(","):
                    signal.raise_signal(signal.Signals[name])

    sys.addaudithook(watch)
    main()
