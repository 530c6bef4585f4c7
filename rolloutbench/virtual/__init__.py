"""The virtual clock: a cost profile times work that is real, scripted or replayed from a trace."""
