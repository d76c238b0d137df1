"""Leak diagnosis: cheap readings all the time, and a short inquiry once they keep rising."""
