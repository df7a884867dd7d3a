"""One interface to the model that writes the training data."""
