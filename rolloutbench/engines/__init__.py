"""Engines turn requests into tokens. Each is one folder here, which `registry` finds."""
