"""The pytest plugin. Its hooks only connect pytest to the library."""
