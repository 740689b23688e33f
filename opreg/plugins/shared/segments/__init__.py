"""The segment driver: marking where segments start, then tiles for sorted entries and cells for the others."""
