"""The one parser of Python packages' versions. For the versions of CANN and the driver, see node/versions.py."""

import functools
from collections.abc import Iterable

from packaging.specifiers import Specifier, SpecifierSet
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


@functools.cache
def in_range(version: str | None, versions: str) -> bool | None:
    """None means that the version cannot tell."""
    parsed = parse_version(version)
    if parsed is None:
        return None
    return all_hold(_meets(parsed, bound) for bound in SpecifierSet(versions))


def all_hold(answers: Iterable[bool | None]) -> bool | None:
    seen = set(answers)
    if False in seen:
        return False
    return None if None in seen else True


def _meets(version: Version, bound: Specifier) -> bool | None:
    if version.is_devrelease and not _comes_after(version, Version(bound.version.removesuffix(".*"))):
        return None
    return bound.contains(version, prereleases=True)


def _comes_after(development: Version, release: Version) -> bool:
    """Whether every commit that has this development version also has the changes of `release`.

    verl's main branch became 0.10.0.dev when 0.9.0 was released, so its early commits lack the fixes of 0.9.1.
    """
    previous_series = (release.major, release.minor + 1) == (development.major, development.minor)
    return release < development and not (previous_series and release.micro > 0)
