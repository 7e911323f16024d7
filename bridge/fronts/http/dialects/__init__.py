"""Each API reads its request into an Inquiry, and writes an answer from pieces."""
