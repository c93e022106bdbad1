"""Looking at data that came with no schema: what it holds, whether it is whole, and its "
"pictures."""
