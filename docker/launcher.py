#!/usr/local/bin/python
"""The `gpuboost` command of the images. Process 1 never gets a signal for which it has no handler,
so pip's launcher would miss a `docker stop` during the imports, and then train until it is killed.
"""

import os
import signal

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    from gpuboost.cli.main import run_as_program

    run_as_program()
