"""A slime job in small: two trainer ranks with real updaters, and engines that take the place of SGLang."""
