"""A fake of Cursor's SDK Bridge program, driven by scenarios: see docs/scenarios.md.

`launcher` writes the program that a bridge spawns. That starts `__main__`, which shakes hands and
serves the calls of `service`. `rules` judges each request, `script` turns a scenario's steps into
those of a `run`, and `callbacks` calls the client's tools. All that it sees goes into a `journal`
on disk, because the real program is killed and restarted, and so is this one.
"""
