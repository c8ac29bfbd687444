"""Settings: their schema, the presets, the options that set them, and plain trees of them. No torch."""
