"""What `caret-bridge launch` knows of each coding client, and how it runs one."""
