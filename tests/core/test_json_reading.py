"""Which texts are one JSON value, and which values fit a schema."""

import itertools
import json
import re
from typing import Annotated

import pydantic
import pytest

from bridge.core.json_reading import UnreadableError, read_answer
from bridge.model import schemas

A = '{"a":1}'
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9-]+\.)+[A-Za-z]{2,}$"


@pytest.mark.parametrize(
    ("text", "compact"),
    [
        (' {\r\n "a": 1 }\n', A),
        (f"\ufeff{A}", A),
        (f"Here:\n```json\n{A}\n```\nDone.", A),
        (f"It's {A}, as [1] and [the docs](u) say of {{name}}.", A),
        (f"{A}\n\nAgain: {A}", A),
        (f"Of [1, 2, 3] I get {A}", A),
        ('So: {"a":"} ``` \\" {"}', '{"a":"} ``` \\" {"}'),
        ('```\n"a {} b"\n```', '"a {} b"'),
        ("The primes are [2, 3].", "[2,3]"),
        ("None found:\n```json\n[]\n```", "[]"),
        ("null", "null"),
        ('"\\u00e9"', '"é"'),
        ("[123456789012345678901234567890, 1e23]", "[123456789012345678901234567890,1e+23]"),
    ],
)
def test_one_value_is_found(text, compact):
    assert read_answer(text, wants_object=True) == (json.loads(compact), compact)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "no JSON"),
        ("The answer is 42.", "no JSON"),
        ("I cannot: see [1], and tick [ ] or use {}.", "no JSON"),
        (f'For example {A}. But really:\n```json\n{{"a":2}}\n```', "more than one"),
        (f"Not {A} but {{'a': 2}}", "more than one"),
        (f'Not {A} but [rather {{"a":2}}]', "more than one"),
        (f'{A}, "b": 2}}', "more than one"),
        (f'{{"cut": {A}, "b', "not valid"),
        (f'{{"comma": {A},}}', "not valid"),
        ('{"a":1,"a":2}', "same key twice"),
        ('So: {"a":NaN}', "NaN"),
        ("[1e999]", "out of range"),
        ("[1e-999]", "rounded"),
        ("9007199254740993.0", "rounded"),
        ("9" * 5000, "too many digits"),
        ('"\\ud800"', "surrogate"),
        ("[" * 300 + "]" * 300, "nested"),
        ("[" * 200_000, "nested"),
        ('x {"' + '\\"' * 200_000, "not valid"),
        ('```\n"' * 100_000, "not valid"),
    ],
    ids=lambda value: value[:30],
)
def test_anything_else_is_refused_with_its_reason(text, why):
    with pytest.raises(UnreadableError, match=why):
        read_answer(text, wants_object=True)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": "^(a+)+$"}, "aaa", "a" * 10_000 + "!"),
        ({"pattern": ZOD_EMAIL}, "a.b@c.de", "a..b@c.de"),
        ({"pattern": r"^(?=.*[(|]|x)\S+$"}, "a|b", "ab"),
        ({"pattern": r"^\d[\w-.]\\d$"}, "3-\\d", "\u0663-\\d"),
        ({"maximum": 2**53}, 2**53, 2**53 + 1),
        ({"uniqueItems": True}, [1, True, *({"n": n} for n in range(20_000))], [[1], [1.0]]),
        ({"pattern": r"^{[^[\]]{1,2}\p{L}}[^]$"}, "{aé}\n", "{[é}\n"),
        (
            {"additionalProperties": False, "patternProperties": {"^(a+)+$": {}}},
            {"aa": 1},
            {"a" * 10_000 + "!": 1},
        ),
        (
            {"dependencies": {"a": ["b"]}, "$schema": "https://json-schema.org/draft-07/schema#"},
            {"a": 1, "b": 2},
            {"a": 1},
        ),
    ],
    ids=range(9),
)
def test_a_check_is_exact_and_linear(schema, good, bad):
    schemas.vet(schema)
    assert schemas.misfits(schema, good, 1) == []
    assert [one.rule for one in schemas.misfits(schema, bad, 1)] == [f"#/{next(iter(schema))}"]


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("^a.b$", "a\x85b", "a\rb"),
        (r"^\[.*]$", "[é]", "[\u2028]"),
        ("^[.]$", ".", "a"),
        (r"^\S$", "\x85", "\ufeff"),
        (r"^[^\s]$", "\x85", "\ufeff"),
        (r"^[\s,]+$", "\ufeff\u2029,\xa0\v ", "\x85"),
        (r"a\b", "aé", "ab"),
        (r"a\B", "ab", "aé"),
        (r"^[\b]$", "\b", "b"),
        (r"^\<a\>$", "<a>", "a"),
        ("^[^a&&b]$", "c", "&"),
        ("^[^a~~a]$", "c", "a"),
        ("^[+--]$", ",", "."),
        (r"^[\w--]+$", "a-", "."),
        (r"^[.-\d]+$", ".-1", "/"),
        (r"^[\u0041-\x43-\p{Nd}]+$", "B-\u0663", "D"),
        ("^[[][a]$", "[a", "a"),
        ("^(a|[])$", "a", "]"),
        # Rust's own spellings, which pydantic passes on.
        ("^[[:alpha:]_]+$", "a_", "1"),
        ("^[^]]+$", "ab", "a]"),
        ("(?s)^a.b$", "a\nb", "ab"),
    ],
)
def test_a_pattern_matches_as_in_javascript(pattern, good, bad):
    assert not schemas.misfits({"pattern": pattern}, good, 1)
    assert schemas.misfits({"pattern": pattern}, bad, 1)


@pytest.mark.parametrize("pattern", ["^(?!a)b|c", "a(?=b)", "^(?!a)?b", r"(a)\1"])
def test_any_other_lookaround_is_refused(pattern):
    with pytest.raises(schemas.UncheckableError, match="lookaround"):
        schemas.vet({"pattern": pattern})


def test_pydantics_dict_with_a_pattern_for_its_keys_is_checked():
    key = Annotated[str, pydantic.StringConstraints(pattern="^x-")]
    schema = pydantic.TypeAdapter(dict[key, int]).json_schema()
    schemas.vet(schema)
    found = schemas.misfits(schema, {"x-a": 1, "x-b": "two"}, 5)
    assert [one.rule for one in found] == ["#/patternProperties/^x-/type"]


def test_zods_duration_matches_what_a_backtracking_engine_does():
    pattern = (
        r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?"
        r"(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
    )
    for pieces in itertools.product(["", "T", "1W", "2M", "3.5S"], repeat=3):
        text = "P" + "".join(pieces)
        assert bool(schemas.misfits({"pattern": pattern}, text, 1)) != bool(re.match(pattern, text))


@pytest.mark.parametrize("data", [{"$schema": "a"}, {"nullable": True, "type": "string"}])
def test_the_data_in_const_and_enum_is_compared_as_written(data):
    for rule in ({"const": data}, {"enum": [data]}):
        schema = {"$defs": {"const": rule}, "$ref": "#/$defs/const"}
        assert not schemas.misfits(schema, data, 1)
        assert schemas.misfits(schema, {}, 1)


UUID = "123e4567-e89b-12d3-A456-426614174000"
LONG = 300_000
# For each format, the texts that have it and those that do not.
FORMATS = {
    "email": (
        ["a.b+c@d.example", "a@b", '"a @\\""@c.de', "a@[127.0.0.1]", "a@[IPv6:::1]"],
        ["@", "a@", "@b.c", "a b@c.de", "a..b@c.de", "a@b@c.de", "a@-b.c", "a@[1.2.3.400]"],
    ),
    "uuid": ([UUID], [f"{UUID}-", f"{UUID}\n", UUID.replace("23", "_3"), UUID.replace("-", "")]),
    "date": (["2024-02-29"], ["2026-02-29", "20260102", "2026-W01-1", "2026-01-02\n"]),
    "time": (
        ["23:59:60Z", "15:59:60.5-08:00", "01:29:60+01:30"],
        ["12:00:60Z", "23:59:60+01:00", "12:00:00", "12:00:60"],
    ),
    "date-time": (["2026-01-02T03:04:05Z"], ["2026-01-02 03:04:05Z", "2026-01-02T03:04:60Z"]),
    "ipv4": (["10.0.0.1"], ["10.0.0", "10.0.0.01", "10.0.0.256"]),
    "ipv6": (["::1"], ["::1%eth0", "1::2::3"]),
    "hostname": (["a-b.c"], ["", "a_b", "a" * 64]),
    "uri": (
        ["http://u:p@[::1]:80/a?b=/?#c", "mailto:a@b.c", "file:///a", "a:"],
        ["http://[", "http://[1]/", "http://a:b/", "a:#b#c", "a:/[b]", "http://a@b@c", "//a"],
    ),
    "uri-reference": (["", "../a:b", "//a/b", "#c", "a:b"], ["a b", "1:b", "%zz", "\\\\a"]),
    "json-pointer": (["", "/a~0/ /"], ["a", "/~", "/~2"]),
    "relative-json-pointer": (["0", "1/a", "2#"], ["", "/a", "01", "-1"]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_checked_by_its_grammar_in_linear_time(name):
    good, bad = FORMATS[name]
    long = [start + piece * LONG + "~\0" for start in ("", "a://") for piece in ("a.", "%20", "/")]
    texts = [*good, 1, *bad, *long]
    assert [it for it in texts if not schemas.misfits({"format": name}, it, 1)] == [*good, 1]


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("part", "why"),
    [
        (DRAFT_7 | {"items": {"dependencies": {"a": ["b"]}}}, "another draft"),
        ({"format": "idn-email"}, "format idn-email"),
    ],
)
def test_a_part_that_would_not_be_checked_as_it_asks_is_refused(part, why):
    for schema in ({"items": part}, {"$ref": "#/parts/a", "parts": {"a": {"items": part}}}):
        with pytest.raises(schemas.UncheckableError, match=why):
            schemas.vet(schema)


def test_what_is_only_a_remark_or_a_repeat_is_not_refused():
    assert schemas.vet(DRAFT_7 | {"items": DRAFT_7 | {"format": "int32"}})
    assert schemas.vet({"$schema": "http://json-schema.org/schema#", "default": DRAFT_7})
    assert schemas.vet({"properties": {"$schema": {}, "format": {}}})
    assert schemas.vet({"format": "iri"}, formats=False)


def test_pydantics_pattern_and_a_wrapped_schema_of_zods_are_checked():
    schema = {"type": "array", "items": DRAFT_7 | {"type": "string", "format": "regex"}}
    assert schemas.vet(schema)
    texts = ["^a(?=b)", "", "(", "a{99999999999}", "(" * 5000, "(?a)(?u)", 1]
    assert [it for it in texts if not schemas.misfits(schema, [it], 1)] == texts[:2]
    with pytest.raises(schemas.UncheckableError, match="another draft"):
        schemas.vet(
            DRAFT_7 | {"items": {"$schema": "https://json-schema.org/draft/2020-12/schema"}}
        )
