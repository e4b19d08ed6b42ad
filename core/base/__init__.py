"""What any program needs: errors, YAML and JSON, logs, tasks and the work queue."""
