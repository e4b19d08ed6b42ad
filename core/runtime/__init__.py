"""The shell of a process: options, health, config sources and live membership."""
