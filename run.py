"""python run.py --config=configs/point_gpt.py: the same as `dentaljax train`."""

import sys

from dentaljax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
