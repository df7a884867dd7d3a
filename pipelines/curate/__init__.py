"""What is kept, how it is split, and what goes into training."""
