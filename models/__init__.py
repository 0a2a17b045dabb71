"""The models that ship with adaptgen. Installed as `adaptgen_models`."""
