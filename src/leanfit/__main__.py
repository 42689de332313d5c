"""`python -m leanfit`."""

from leanfit.cli.main import main

main()
