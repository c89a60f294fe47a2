"""Named recipes and tables, as TOML files."""
