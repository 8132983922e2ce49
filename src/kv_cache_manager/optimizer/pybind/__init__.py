"""Where the reference keeps its extension module."""
