"""Feature banks: function approximators whose weights are learned."""
