import pytest

from support.rig import service


@pytest.fixture
def served(fake):
    """spark-a, serving `chat`."""
    fake.serve(chat=service())
    fake.converge()
    return fake.host("a")
