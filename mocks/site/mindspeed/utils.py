"""Only what verl imports."""


def set_position_ids(position_ids: object) -> None:
    """verl announces each packed batch here. The bridge's model computes its own positions."""
