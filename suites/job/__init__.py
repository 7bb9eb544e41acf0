"""Whole jobs of verl's own trainer, observed and audited."""
