"""What a person does to an install: audit, status, explain, plan, enable, prune and uninstall."""
