"""The `kskt` command."""
