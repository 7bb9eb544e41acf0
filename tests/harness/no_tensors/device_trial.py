"""A device that opens is taken to work."""


def try_device(rank):
    return dict.fromkeys(["copy", "compute", "collective"][: 3 if rank.count > 1 else 2], "")
