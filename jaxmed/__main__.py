"""`python -m jaxmed`."""

from jaxmed._cli import main

main()
