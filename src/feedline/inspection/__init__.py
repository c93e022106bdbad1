"""Looking at data with no schema: what it holds, whether it is whole, and its pictures."""
