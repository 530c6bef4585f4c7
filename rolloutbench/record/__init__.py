"""What a run leaves on disk, and `Run`, which every source fills in. Nothing here imports torch."""
