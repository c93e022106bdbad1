"""Tables of rows that are decoded on demand, and views of them."""
