"""The failures that a user can mend."""


class SetupError(Exception):
    """The job cannot start, or would be meaningless: exit status 2."""


class UnreadableFile(Exception):
    """One input cannot be read. The job records the cause and goes on."""


class WorkerFailure(Exception):
    """A worker process died, so the job is incomplete: exit status 1."""
