"""What a person does to an install: status, explain, plan, enable, prune and uninstall."""
