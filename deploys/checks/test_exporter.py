"""The check that goes with deploys/exporter.py."""


def test_the_exporter_reports_free_memory(host, node):
    port = node.spec.vars.get("exporter_port", 9100)
    metrics = host.check_output("curl --fail --silent %s", f"127.0.0.1:{port}/metrics")
    assert "node_memory_MemAvailable_bytes" in metrics
