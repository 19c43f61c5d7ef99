"""Profiles a running vLLM or SGLang server through its own endpoints."""
