"""`python -m smclib` is `smc`."""

from smclib.cli import main

if __name__ == "__main__":
    main()
