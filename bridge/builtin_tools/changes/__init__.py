"""Records what a turn does to the files of its workspace, and puts them back."""
