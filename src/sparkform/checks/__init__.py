"""A testinfra suite that follows from the fleet's files. `sparkform verify` runs it.

By hand: SPARKFORM_INVENTORY=inventories/NAME.yaml pytest --pyargs sparkform.checks
"""
