"""From a config to the objects of an install, offline."""
