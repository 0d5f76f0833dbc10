import subprocess
import sys

# The signal arrives while the SSH connection's own thread is running.
INTERRUPTED = """
import pyinfra_cli, gevent, paramiko, signal, socket, sys
from pyinfra.api import State
from sparkform.runtime.run import Run

class Connection(paramiko.Transport):
    def run(self):
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, lambda *_: sys.exit(7))
Run(State()).stop_on_interrupt()
Connection(socket.socketpair()[0]).start()
gevent.sleep(10)
"""


def test_an_interrupt_ends_the_run_wherever_it_arrives():
    assert subprocess.run([sys.executable, "-c", INTERRUPTED]).returncode == 7
