"""Reading and editing the keys of a job's JSON, YAML and TOML files."""
