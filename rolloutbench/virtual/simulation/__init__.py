"""Replays response lengths through the real loop and methods, under the virtual clock."""
