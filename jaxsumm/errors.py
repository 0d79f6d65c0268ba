"""The one exception that the command line turns into a message."""


class UserError(Exception):
    """A problem that the user can mend. The message names the file, line or key."""
