"""Which rows make which batch. Arithmetic on counts: nothing here reads data."""
