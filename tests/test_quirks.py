"""Each quirk takes the other side of one disputed behaviour."""

TOOLS = [{"name": "t"}]


def seen_with(backend, spawn, quirk, steps=("handshake",), **fields):
    fake = backend(list(steps))
    assert spawn(fake, "--quirk", quirk).run("hi", **fields).outcome == "completed"
    return fake.wait_idle()["runs"][-1]


def test_tools_in_the_request_alone(backend, spawn):
    seen = seen_with(backend, spawn, "tools-in-request", tools=TOOLS)
    assert (len(seen["tools"]), seen["context_tools"]) == (1, [])


def test_tools_in_the_context_alone(backend, spawn):
    seen = seen_with(backend, spawn, "tools-in-context", tools=TOOLS)
    assert (seen["tools"], len(seen["context_tools"])) == (None, 1)


def test_the_system_prompt_as_a_prefix(backend, spawn):
    seen = seen_with(backend, spawn, "system-as-prefix", system="Be brief.")
    assert (seen["prompt"], seen["rules"]) == ("Be brief.\n\nhi", [])


def test_kv_metadata_is_echoed_only_on_request(backend, spawn):
    steps = [{"do": "kv_set", "data": "a", "span_context": "AQI="}]
    assert seen_with(backend, spawn, "echo-kv-metadata", steps)["kv"][0]["span_context"] == "0102"
    assert not seen_with(backend, spawn, "flat-history", steps)["kv"][0]["span_context"]


def test_text_a_stored_blob_and_quiet_end_a_turn_only_on_request(backend, spawn):
    fake = backend([{"do": "text", "text": "All"}, {"do": "kv_set", "data": "a"}, "heartbeats"])
    run = spawn(fake, "--quirk", "end-after-kv", "--quiet-end", 0.1).run()
    assert (run.text, run.outcome, run.notices) == ("All", "completed", ["quiet_end"])
    assert spawn(fake, "--quiet-end", 0.1, "--progress-timeout", 1).run().outcome == "stalled"
