"""The slots of `Model.adapt`: what to lower, and in which geometry."""
