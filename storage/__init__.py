"""On-disk formats, durable commits and checksums."""
