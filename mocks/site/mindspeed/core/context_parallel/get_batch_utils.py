"""Only what verl imports."""


def set_actual_seq_len(boundaries: object) -> None:
    """verl announces each packed batch here. The stand-in's layers read `packed_seq_params` instead."""
