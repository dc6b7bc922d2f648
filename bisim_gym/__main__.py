"""`python -m bisim_gym` is the `bisim-gym` command."""

from _bisim_gym_launcher import main

if __name__ == "__main__":
    raise SystemExit(main())
