"""Private. The CA, the serving certificate, their renewal and their reload."""
