"""Joins a plugin to the bindings that componentize-py generates. It can be imported only inside the sandbox."""
