import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# A job that a script starts in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference():
    """The folder of public data with known answers."""
    folder = os.environ.get("STEEPEST_REFERENCE_DATA")
    if not folder:
        pytest.skip("set STEEPEST_REFERENCE_DATA to the folder of reference data")
    return Path(folder).resolve()


@pytest.fixture
def command(capsys):
    """Run `steepest ARGUMENTS` in this process, and return (exit status, stdout, stderr)."""
    from steepest.cli.app import main

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main([str(argument) for argument in arguments])
        return end.value.code, *capsys.readouterr()

    return run
