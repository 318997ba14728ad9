"""The package's version. Cargo.toml has the same one."""

VERSION = "0.3.0"
