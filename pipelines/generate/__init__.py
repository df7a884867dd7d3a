"""The tables that the teacher writes."""
