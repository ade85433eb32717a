"""From the user's node ids to node numbers, and the converted files."""
