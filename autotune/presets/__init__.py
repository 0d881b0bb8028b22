"""Reading, writing, exporting, applying and linting presets."""
