"""The ``trainvitals`` command."""
