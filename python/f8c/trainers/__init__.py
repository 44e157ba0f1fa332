"""Hooks for other packages' trainers. Each module imports the package that it is named after."""
