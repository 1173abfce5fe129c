"""Run the command line as ``python -m gspfilters``."""

from .cli import main

main()
