"""The `moonkiln` command, which is the generator itself."""

import os
import sys

from moonkiln._build import GENERATOR


def main() -> None:
    os.execv(GENERATOR, ["moonkiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
