"""Runs on Cursor's published SDK Bridge, a program that we start as a child process."""
