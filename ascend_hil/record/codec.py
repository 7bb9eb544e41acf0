"""Moved to `ascend_hil.validation`."""

from ascend_hil.validation import ShapeError, field_types, from_json, required_fields, to_json

__all__ = ["ShapeError", "field_types", "from_json", "required_fields", "to_json"]
