"""Running it over time: releases, provenance, retention, and when to retrain."""
