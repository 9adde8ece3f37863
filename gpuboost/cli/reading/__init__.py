"""Turns table files into typed Arrow columns."""
