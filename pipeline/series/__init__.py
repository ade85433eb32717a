"""Every series of a store, as a lazy graph of ops with one schedule."""
