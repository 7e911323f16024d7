"""Requests, events, failures, limits and settings: the words that every layer shares."""
