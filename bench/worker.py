"""The process behind a job. Each record is on disk before the next is begun."""

import faulthandler
import json
import pickle
import sys
from pathlib import Path


def main() -> None:
    faulthandler.enable()
    work, records = map(Path, sys.argv[1:])
    with records.open("a") as lines:
        for record in pickle.loads(work.read_bytes())():
            print(json.dumps(record), file=lines, flush=True)


if __name__ == "__main__":
    main()
