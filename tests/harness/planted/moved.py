from verl.moved import away  # noqa: F401
