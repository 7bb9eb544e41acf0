"""Runs the configs that `ascend_hil.recipe` has planned for a user's job, and holds them to the references."""
