"""Automatic widths: one equation, solved with or without a penalty."""
