"""The design matrix as a linear operator, and the first look at the data that builds it."""
