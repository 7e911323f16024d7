"""Runs in the built command before PyInstaller's own start-up, which drops VIRTUAL_ENV."""

import os
import sys

sys.first_environment = dict(os.environ)
