"""Amounts and dates, from the text of a table's cells."""
