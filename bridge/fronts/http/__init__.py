"""The OpenAI and Anthropic APIs: three dialects over one core."""
