"""Linear models: `fit`, and the choices that it makes from the data."""
