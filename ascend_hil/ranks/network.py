"""A private network with loopback alone. Ray, Mooncake and torch's TCPStore listen on every interface they find."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCGIFFLAGS = 0x8913
_SIOCSIFFLAGS = 0x8914
_INTERFACE_FLAGS = "16sH22x"  # struct ifreq
_IFF_UP = 0x1


def confine_to_loopback() -> bool:
    """Move this process, which must have one thread, and its later children. False where the kernel refuses."""
    if _unshare(_CLONE_NEWNET) or _unshare_as_user():
        _raise_loopback()
        return True
    return has_only_loopback()


def has_only_loopback() -> bool:
    """Kernels with tunnel modules put dormant interfaces into every namespace, so only those that are up count."""
    with socket.socket() as control:
        for _, name in socket.if_nameindex():
            reply = fcntl.ioctl(control, _SIOCGIFFLAGS, struct.pack(_INTERFACE_FLAGS, name.encode(), 0))
            if name != "lo" and struct.unpack(_INTERFACE_FLAGS, reply)[1] & _IFF_UP:
                return False
    return True


def _raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack(_INTERFACE_FLAGS, b"lo", _IFF_UP))


def _unshare(flags: int) -> bool:
    return bool(ctypes.CDLL(None).unshare(flags) == 0)


def _unshare_as_user() -> bool:
    """Tried in a child first: AppArmor lets the call succeed and then denies the rest, which cannot be undone."""
    if (child := os.fork()) == 0:
        try:
            _enter_user_namespace()
            _raise_loopback()
        except OSError:
            os._exit(1)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        return False
    _enter_user_namespace()
    return True


def _enter_user_namespace() -> None:
    user, group = os.getuid(), os.getgid()
    if not _unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
        raise PermissionError("unshare")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
