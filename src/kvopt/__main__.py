"""`python -m kvopt` is the same as `kvopt`."""

from kvopt.cli.main import main

if __name__ == "__main__":
    main()
