"""pyinfra's side: operations, the connection to the agent, progress and the report."""
