"""The Dagster face of the pipeline."""
