"""One thin adapter per framework. Import the one that you train with."""
