"""`python -m flopwatch`."""

from _flopwatch_command import main

if __name__ == "__main__":
    main()
