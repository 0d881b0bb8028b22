"""The flag catalogue, its constraints and the published expert presets, as YAML."""
