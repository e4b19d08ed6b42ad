"""Private. Shows an unmodified operator only its scope."""
