"""The design matrix: its protocol, and one implementation for each kind of storage."""
