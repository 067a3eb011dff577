"""The failures that a user can mend."""


class CommandError(Exception):
    """Ends a command with a message, and no traceback."""

    exit_status = 1


class SetupError(CommandError):
    """The job cannot start, or would be meaningless."""

    exit_status = 2


class JobFailure(CommandError):
    """A process died or a disk filled up, so the job is incomplete."""


class Stopped(CommandError):
    """A signal asked the job to stop, and it kept its work."""

    exit_status = 75


class UnreadableFile(Exception):
    """One input cannot be read. The job records the cause and goes on."""
