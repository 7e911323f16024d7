"""The logic of `caret-bridge conform`, which judges any client of the service.

`suite` picks the scenarios, and plays several at once. `trial` plays one: it starts a fake, and
runs the command as a `child`, under a `keeper`. `verdicts` judges what the command's user saw, and
`consent` what the client did with the calls that need that user's word. `reports` writes it up.

Nothing here knows the bridge's lines. The evidence is the command's output, its exit status, its
workspace, and what reached the fake.
"""
