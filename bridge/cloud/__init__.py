"""A client of the Cloud Agents REST API."""
