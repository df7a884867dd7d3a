"""The KSKT architecture. Imports are relative, so these files also run from a model folder."""
