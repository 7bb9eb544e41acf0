"""Builds the environments in which simulated nodes run. Standard library only: it runs before there is a venv."""
