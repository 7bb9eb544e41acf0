"""Whether a version is in a range. None means that the version cannot tell."""

import functools
from collections.abc import Iterable

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from ascend_hil.subjects.versions import parse_version


@functools.cache
def in_range(version: str | None, versions: str) -> bool | None:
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
