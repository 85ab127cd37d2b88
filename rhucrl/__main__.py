import sys

from rhucrl.cli import main

if __name__ == "__main__":
    sys.exit(main())
