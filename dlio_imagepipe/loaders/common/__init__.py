"""What several loaders are built from."""
