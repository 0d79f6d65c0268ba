"""The exceptions that the command line turns into a message."""


class UserError(Exception):
    """A problem that the user can fix. The message names the file, line or key."""


class Interrupted(BaseException):
    """Training saved and stopped on a signal. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number
