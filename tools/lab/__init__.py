"""The archive that is carried to an air-gapped node."""
