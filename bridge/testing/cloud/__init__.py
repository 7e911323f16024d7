"""A fake of the Cloud Agents REST API."""
