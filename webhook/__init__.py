"""Private. Admission decisions, the server that gives them, recording and replay."""
