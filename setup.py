"""Map the three top-level folders into the namespace package ``trainvitals``."""

from setuptools import find_packages, setup

FOLDERS = ("callbacks", "adapters", "cli")

setup(
    package_dir={f"trainvitals.{folder}": folder for folder in FOLDERS},
    packages=[
        f"trainvitals.{package}"
        for package in find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
    ],
)
