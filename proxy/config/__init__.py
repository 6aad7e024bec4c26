"""Settings from flags, variables and a TOML file, and the routes that they describe."""
