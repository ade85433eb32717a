"""Forecasts from dated events."""
