"""Private. What every process shares: config, membership, API access and task keeping."""
