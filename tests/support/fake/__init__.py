"""Fake hosts, for tests of operations that need no root and take about a second.

The command, pyinfra, the roles and the agent all run for real. `sandbox` keeps an agent to a
folder, and hands its commands to a `FakeHost` in the test's process, which stands in for systemd,
apt, the network and the engines.
"""
