"""What the machine gives: files that survive a stop, locks, memory, threads and devices."""
