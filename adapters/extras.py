"""The error that an adapter gives when its framework is missing."""

from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    """Raise an error that names the extra to install, unless one of ``modules`` is installed."""
    if not any(find_spec(module) for module in modules):
        raise ModuleNotFoundError(
            f"trainvitals.adapters.{extra} needs {modules[0]}, which is not installed. "
            f'Install the extra that brings it: pip install "trainvitals[{extra}]"',
            name=modules[0],
        )
