"""The nftables tables by which sparkform keeps strangers from ports that have no login."""
