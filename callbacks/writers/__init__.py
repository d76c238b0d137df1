"""The built-in writers. Pass one to ``writers=`` to change its finer settings."""
