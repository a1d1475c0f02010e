"""`hf:`: the audio chat models that transformers runs natively."""
