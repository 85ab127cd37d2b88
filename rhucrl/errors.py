"""The one kind of error that is shown to users without a traceback."""


class InputError(ValueError):
    """A setting, environment or file can't be used. The message names the cause."""
