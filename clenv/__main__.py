"""`python -m clenv`."""

from clenv.cli import main

if __name__ == "__main__":
    main()
