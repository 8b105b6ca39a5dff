"""The errors and warnings that jaxmed raises."""


class JaxmedError(Exception):
    """Base class of every error that jaxmed raises on purpose."""


class InputError(JaxmedError, ValueError):
    """Input that cannot be analysed. The message names the column, the problem and the remedy."""


class JaxmedWarning(UserWarning):
    """A result was returned, but should not be trusted as it stands."""
