"""One training loop and its three objectives. It knows no launcher."""
