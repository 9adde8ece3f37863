"""Checks and measurements that run from the root of a checkout."""
