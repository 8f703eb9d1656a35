"""What a Hugging Face model config asks of an attention kernel."""
