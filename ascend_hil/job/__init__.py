"""Runs a whole job of verl's own trainer, observes it, and audits every stage."""
