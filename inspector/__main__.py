"""`python -m inspector`, which is also how torchrun starts the command."""

from inspector.cli import main

if __name__ == "__main__":
    main(prog_name="autograd-inspector")
