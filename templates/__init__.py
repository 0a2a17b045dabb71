"""Skeletons of the generated files. Installed as `adaptgen_templates`."""
