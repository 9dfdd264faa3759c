class InvalidInputError(Exception):
    """A request cannot be fulfilled. The message is one line, and is shown to the user."""
