"""pyinfra's command, without the lines that it prints before an inventory can silence it."""

from sparkform.operations.startup import lasting

with lasting():
    # First, since it patches the interpreter.
    from pyinfra_cli.main import main  # type: ignore[import-untyped]  # isort: skip
    from pyinfra import logger

logger.addFilter(lambda record: not str(record.msg).startswith("--> Loading"))
main()
