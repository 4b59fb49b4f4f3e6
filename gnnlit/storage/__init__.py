"""The run directory: its layout and schema, saving, loading, and migration of earlier formats."""
