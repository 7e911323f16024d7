"""The values of JSON Schema's `format`. Import it in a thread.

Every repeat in a pattern is bounded or possessive, so a check takes linear time.
"""

import re
from functools import partial

import jsonschema

FORMATS = jsonschema.FormatChecker(("date", "ipv4", "ipv6"))
# The rest of those that JSON Schema defines. Any other name is only a remark.
UNCHECKED = ("idn-email", "idn-hostname", "iri", "iri-reference", "uri-template")

_HOUR_AND_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_HOUR_AND_MINUTE}:([0-5]\d|60)(\.\d++)?(Z|[+-]{_HOUR_AND_MINUTE})"
_LABEL = r"[a-z\d]([a-z\d-]{0,61}[a-z\d])?"
_HOSTNAME = rf"(?=.{{1,253}}\Z){_LABEL}(\.{_LABEL})*+"
# RFC 5321, 4.1.2.
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]++"
_MAILBOX = rf'({_ATOM}(\.{_ATOM})*+|"([ !#-\[\]-~]|\\[ -~])*+")'
_ADDRESS = r"\[(IPv6:(?P<ipv6>[\da-f:.]++)|(?P<ipv4>[\d.]++))\]"
# RFC 3986, appendix A. With `%` taken as plain here, its two digits are checked at the start.
_PLAIN = r"\w.~!$&'()*+,;=%\-"
_SCHEME = r"[a-z][a-z\d+.-]*+:"
_HOST = rf"\[((?P<ipv6>[\da-f:.]++)|v[\da-f]++\.[{_PLAIN}:]++)\]|[{_PLAIN}]*+"
_REFERENCE = (
    rf"(?!.*%(?![\da-f]{{2}}))({_SCHEME}|(?![^/?#:]*+:))"
    rf"(//([{_PLAIN}:]*+@)?({_HOST})(:\d*+)?(?![^/?#])|(?!//))"
    rf"[{_PLAIN}:@/?]*+(#[{_PLAIN}:@/?]*+)?"
)
_POINTER = r"(/([^~]|~[01])*+)?"
_SHAPES = {
    "duration": r"P(\d++W|(?=.)(\d++Y)?(\d++M)?(\d++D)?(T(?=.)(\d++H)?(\d++M)?(\d++S)?)?)",
    "email": rf"{_MAILBOX}@({_HOSTNAME}|{_ADDRESS})",
    "hostname": rf"{_HOSTNAME}\.?",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*+)(#|{_POINTER})",
    "uri": rf"(?={_SCHEME}){_REFERENCE}",
    "uri-reference": _REFERENCE,
    "uuid": r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}",
}


def _has_shape(shape: str, value: object) -> bool:
    """Whether any text matches. The part that a named group takes must have that format too."""
    if not isinstance(value, str):
        return True
    found = re.fullmatch(shape, value, re.ASCII | re.IGNORECASE)
    return found is not None and all(
        FORMATS.conforms(part, name) for name, part in found.groupdict().items() if part
    )


for _name, _shape in _SHAPES.items():
    FORMATS.checks(_name)(partial(_has_shape, _shape))


def _minutes(clock: str) -> int:
    return 60 * int(clock[:2]) + int(clock[3:5])


@FORMATS.checks("time")
def _is_time(value: object) -> bool:
    is_shaped = _has_shape(_TIME, value)
    if not (is_shaped and isinstance(value, str) and value[6:8] == "60"):
        return is_shaped
    # RFC 3339, 5.7: a leap second is the last of a day in UTC.
    offset = 0 if value[-1] in "Zz" else int(f"{value[-6]}{_minutes(value[-5:])}")
    return (_minutes(value) + 1 - offset) % (24 * 60) == 0


# pydantic writes this format for `re.Pattern`, and then compiles the value in this way.
@FORMATS.checks("regex", raises=(re.error, OverflowError, RecursionError, ValueError))
def _is_regex(value: object) -> bool:
    return not isinstance(value, str) or bool(re.compile(value))


@FORMATS.checks("date-time")
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or (
        FORMATS.conforms(value[:10], "date") and value[10:11] in ("T", "t") and _is_time(value[11:])
    )
