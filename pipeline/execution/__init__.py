"""Planning, running and inspecting the steps."""
