"""`python -m qapref`."""

from qapref.cli.main import main

if __name__ == "__main__":
    main()
