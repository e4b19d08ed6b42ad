"""Pure and offline: the config, membership, grants, drain states and the stored formats."""
