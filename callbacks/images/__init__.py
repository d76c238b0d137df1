"""From batches of any shape to pictures that a person can read."""
