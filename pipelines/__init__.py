"""The work behind each asset, as plain functions over typed records."""
