"""Lets `python -m nsgate.cli` run the `nsgate` command."""

from nsgate.cli import main

main()
