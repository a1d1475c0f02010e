"""`openai:NAME` and `realtime:NAME`: a model behind one of OpenAI's two protocols."""
