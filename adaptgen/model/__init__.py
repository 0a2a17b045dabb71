"""What a model file declares, checked as it is declared."""
