"""What runs on one device: its learner and engine, and the calls that reach them."""
