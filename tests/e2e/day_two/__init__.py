"""Helpers for the test_day_two*.py tests, which upgrade, restart and break nsgate while real operators use it."""
