"""From what users pass to what the engine takes."""
