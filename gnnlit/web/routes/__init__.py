"""The routes of the JSON API. Each validates a request and makes one call to the Python API.

A route's docstring is its description in /openapi.json, and its `name` is its operation ID.
"""
