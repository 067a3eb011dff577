"""The catalog: schema, shards and merge."""
