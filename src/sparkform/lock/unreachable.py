"""A fault of the network's, and not of the fleet's files."""


class SourceUnreachable(OSError):
    """The command fails with 1, since the same input may work on another try."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}\n    fix: {fix}")
