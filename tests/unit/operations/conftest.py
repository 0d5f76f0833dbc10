import pytest

from support.rig import service


@pytest.fixture
def served(fake):
    """spark-a, serving `chat`."""
    fake.serve(chat=service())
    fake.apply()
    fake.events()
    return fake.host("a")
