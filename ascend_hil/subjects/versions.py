"""The one parser of Python packages' versions. For the versions of CANN and the driver, see node/versions.py."""

from packaging.version import Version


def parse_version(version: str | None) -> Version | None:
    """None if it is unknown or unreadable."""
    try:
        return Version(version or "")
    except ValueError:  # InvalidVersion, or too many digits
        return None


def base_release(version: str | None) -> Version | None:
    """The release that a version is or leads to: 0.9.0 for 0.9.0.dev."""
    parsed = parse_version(version)
    return parsed and Version(parsed.base_version)


def is_release(version: str | None) -> bool:
    """False for a development version."""
    parsed = parse_version(version)
    return parsed is not None and not parsed.is_devrelease


def series_of(version: str | None) -> str | None:
    """0.18 for 0.18.2."""
    parsed = parse_version(version)
    return f"{parsed.major}.{parsed.minor}" if parsed else None
