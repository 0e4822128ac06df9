"""The error that people see."""


class UserError(Exception):
    """The job cannot be done. The message, one line that names the cause, is shown with exit code 2."""
