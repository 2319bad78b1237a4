"""`python -m jaxreg`."""

from jaxreg.cli.main import start

start()
