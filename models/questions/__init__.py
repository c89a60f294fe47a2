"""What a question asks for, and which times it names."""
