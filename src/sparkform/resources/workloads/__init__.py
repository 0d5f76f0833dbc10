"""Each kind of workload says how it is run, judged and shown. None imports another."""
