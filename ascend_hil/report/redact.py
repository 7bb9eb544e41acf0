"""Removing secrets, and on request host names and addresses, from what leaves a lab.

The value of every variable goes, unless it is known to be harmless. Logs are free text, in which other programs may
print secrets that we never saw. For those, patterns are a second net.
"""

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ascend_hil.globs import matches_any
from ascend_hil.record.arguments import REMOVED

_HARMLESS_VARIABLES = (
    *("USER", "LOGNAME", "HOSTNAME", "PWD", "OLDPWD", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TERM", "COLORTERM"),
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CONDA_DEFAULT_ENV", "VIRTUAL_ENV_PROMPT", "STACK", "LEVEL"),
    *("ASCEND_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES", "SOC_VERSION", "VLLM_LOGGING_LEVEL", "*_SOCKET_IFNAME"),
    *(f"GITHUB_{name}" for name in ("JOB", "WORKFLOW", "EVENT_NAME", "REF_NAME", "REF_TYPE", "REPOSITORY", "SHA")),
)
_SHORTEST_SECRET = 6  # a shorter value of a variable would also match ordinary text
_SECRET_WORD = (
    r"token|secret|password|passwd|passphrase|credentials?|(?:api|access|secret|private|auth)[_-]?key(?:_id)?"
)
_ASSIGNED = r"""["']?[ \t]{0,8}[=:][ \t]{0,8}"""
_VALUE = r"""(?P<value>"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s"'&]+)"""
_LABELLED = (
    re.compile(rf"(?<!\bby )(?<!\bper )(?P<label>(?:{_SECRET_WORD}){_ASSIGNED}){_VALUE}", re.IGNORECASE),
    re.compile(rf"(?P<label>--[a-z-]{{0,20}}(?:{_SECRET_WORD})[ \t]+){_VALUE}"),
    re.compile(rf"(?P<label>_(?:PASS|PWD|PAT|KEY|AUTH){_ASSIGNED}){_VALUE}"),
    re.compile(
        rf"""(?P<label>authorization{_ASSIGNED}["']?(?:\w{{1,10}} )?|bearer )(?P<value>[\w.~+/=-]{{8,}})""", re.I
    ),
    re.compile(r"""(?P<label>(?<=[\w/%+=~.-])[?&][\w.-]{1,40}=)(?P<value>[^\s"'&#<>]+)"""),  # in the query of a URL
    re.compile(r"(?P<label>://)(?P<value>[^\s/]{1,512})(?=@)"),
)
# In training logs a "token" is mostly a word of text: its index, an error per token, or <|endoftext|>.
_TEXT_TOKEN = re.compile(r"""["']?(?:[-+\d.e]{1,14}\W{0,4}|<.*|.{0,7})["']?""")
_WELL_KNOWN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|(?:glpat|sk|xox[abprs])-[\w-]{20,}"
    r"|AKIA[A-Z0-9]{16}|(?<!-)eyJ[\w-]{8,2048}\.[\w-]{8,}\.[\w-]{8,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=\\:,]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
_IPV4 = re.compile(r"(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)")
_IPV6_OR_MAC = re.compile(r"(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:])", re.IGNORECASE)
_MAC = re.compile(r"(?:\w\w:){5}\w\w")
# The gate goes by these, so they stay as they are even if a host is called "a5" or a password "standard".
_IDENTIFYING_KEYS = frozenset(
    {"format", "id", "generation", "area", "level", "outcome", "fault", "defect", "no_longer_reproduces", "severity"}
    | {"seen_in", "needs", "soc_name", "commit", "suite_commit", "version", "suite_version", "stand_in_for"}
    | {"driver_version", "cann_version", "torch_npu_version", "digest", "excuse", "raised", "place", "explained_by"}
    | {"plan", "judged_by", "about", "suite_digest", "python", "effect"}
    | {"exposure", "packages", "when", "generations"}
)


def private_values(environment: Mapping[str, str]) -> list[str]:
    """A path that exists here is harmless whatever its variable, and logs are full of them."""
    unknown = (value for name, value in environment.items() if not matches_any(_HARMLESS_VARIABLES, name))
    return [value for value in unknown if not (value.startswith("/") and os.path.lexists(value))]


class Redactor:
    """With `hosts`, each host and address gets a number that it keeps, so that logs still show who spoke to whom."""

    def __init__(self, secrets: Iterable[str], hosts: Iterable[str] | None = None, public: str = "") -> None:
        """`public` is our own wording, and versions. Nothing in it is a secret, and driver 24.1.0.3 is no address."""
        private = {value for value in secrets if len(value) >= _SHORTEST_SECRET and value not in public}
        self._secrets = sorted(private, key=len, reverse=True)
        self._anonymous = hosts is not None
        self._versions = set(_IPV4.findall(public))
        self._addresses: dict[str, str] = {}
        self._hosts: dict[str, str] = {}
        for host in filter(None, hosts or ()):
            short = host if _IPV4.fullmatch(host) else host.partition(".")[0]
            self._hosts.setdefault(short.lower(), f"host-{len(self._hosts) + 1}")
        names = "|".join(map(re.escape, sorted(self._hosts, key=len, reverse=True))) or "(?!)"
        domain = r"(?:\.(?!(?:log|txt|json|out|err)\b)[a-z][a-z0-9-]*)*"
        self._host_pattern = re.compile(rf"(?<![a-z0-9])({names})(?![a-z0-9]){domain}", re.IGNORECASE | re.ASCII)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REMOVED)
        text = _WELL_KNOWN.sub(REMOVED, text)
        for pattern in _LABELLED:
            text = pattern.sub(_without_value, text)
        if self._anonymous:
            text = self._host_pattern.sub(lambda match: self._hosts[match[1].lower()], text)
            text = _IPV6_OR_MAC.sub(self._address, _IPV4.sub(self._address, text))
        return text

    def record(self, data: Any) -> Any:
        """A record as JSON data."""
        if isinstance(data, dict):
            return {key: self._field(key, value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.record(item) for item in data]
        return self.text(data) if isinstance(data, str) and data else data

    def _field(self, key: str, value: Any) -> Any:
        if key == "observations":  # the one table whose keys are free text
            return {self.text(name): self._observation(name, text) for name, text in value.items()}
        if key == "subjects":
            return [self.record(subject) | {"name": subject["name"]} for subject in value]
        if key == "stack" and isinstance(value, dict):
            return self.record(value) | {"name": value["name"]}
        return value if key in _IDENTIFYING_KEYS else self.record(value)

    def _observation(self, name: str, text: str) -> str:
        """Its name labels its value, as in a log."""
        label = f"{self.text(name)}: "
        cleaned = self.text(f"{label}{text}")
        return cleaned.removeprefix(label) if cleaned.startswith(label) else self.text(text)

    def _address(self, match: re.Match[str]) -> str:
        found = match[0]
        try:
            address = ipaddress.ip_address(found)
            slice_syntax = address.version == 6 and len(found) < 7  # x[::2]
            if address.is_loopback or address.is_unspecified or slice_syntax or found in self._versions:
                return found
        except ValueError:
            if not _MAC.fullmatch(found):
                return found
        return self._addresses.setdefault(found.lower(), f"address-{len(self._addresses) + 1}")


def _without_value(match: re.Match[str]) -> str:
    if "token" in match["label"].lower() and _TEXT_TOKEN.fullmatch(match["value"]):
        return match[0]
    quote = match["value"][0] if match["value"][0] in "\"'" else ""
    return f"{match['label']}{quote}{REMOVED}{quote}"
