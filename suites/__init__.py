"""The checks, a folder for each area, with their rank programs beside them."""
