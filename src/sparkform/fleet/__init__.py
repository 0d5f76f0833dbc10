"""A pinned fleet: its hosts, their budgets, splits and addresses. It touches no host."""
