"""The candidate against its backbone: metrics, the report and the release."""
