"""The reasons for a score, in the user's columns, relations, classes and ids."""
