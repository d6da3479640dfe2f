"""`python -m hbmfit` is the `hbmfit` command."""

from _hbmfit_command import main

if __name__ == "__main__":
    main()
