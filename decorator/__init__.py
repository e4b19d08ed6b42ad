"""Private. Calls Metacontroller-style hooks and applies their attachments."""
