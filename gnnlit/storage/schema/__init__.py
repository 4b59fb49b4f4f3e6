"""The schema of a run directory: every stored key, and the Python name that it maps to.

No key is derived from a Python name, so renaming an attribute cannot change the file format, and a
key that the schema does not list is an error. Changing a stored key needs a new `FORMAT_VERSION`
and a migration. Signals and plugins own their keys, and validate them when they are restored.

Decoding also validates shapes and ID ranges. Checksums vouch neither for a run that was written
without them nor for one from an untrusted source, and the kernels do not check bounds.
"""
