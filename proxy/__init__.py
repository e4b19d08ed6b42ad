"""Private. Shows an unmodified operator only its scope, and fences its writes while it sees a part."""
