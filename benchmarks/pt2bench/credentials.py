"""Finds passwords and tokens in text.

Each pattern starts at a fixed mark or at the start of a word, so that long text takes linear time.
"""

import functools
import os
import re
from collections.abc import Sequence
from urllib.parse import quote

MASK = "***"
SHORTEST_VARIABLE = 6
"""The shortest value of a variable that is masked. A shorter one occurs in ordinary words."""

PASSWORD_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|credentials?|authorization|cookie"
    r"|(?:api|access|account|auth|license|private|secret|signing)[_-]?key)$",
    re.IGNORECASE,
)
TOKEN_NAME = re.compile(r"token$", re.IGNORECASE)
LANGUAGE_TOKEN_NAME = re.compile(
    r"(?:^|[_-])(?:pad|bos|eos|unk|cls|sep|mask|start|end|stop|special|first|last|next|new|per)"
    r"[_-]?token$",
    re.IGNORECASE,
)
QUERY_NAMES = ("key", "sig", "signature", "code", "auth", "jwt", "pass", "pwd", "session")
VARIABLE_NAME = re.compile(
    r"(?:_(?:pass|pwd|pat)|(?:token|secret|password|key)_(?:\d+|id|value|base))$",
    re.IGNORECASE,
)
KEY_VARIABLE_NAME = re.compile(r"_(?:key|auth)$", re.IGNORECASE)
NO_VALUE = ("", "none", "null", "true", "false")
SMALL_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d+)?(?:e[-+]?\d+)?")
PLAIN_WORD = re.compile(r"[A-Za-z][a-z-]{0,19}\.?")

USER_INFO = re.compile(r"(?<=://)[^\s/\"]+(?=@)")
# A password may hold a slash. Digits before the slash are a port.
USER_INFO_WITH_SLASH = re.compile(r"(?<=://)[^\s/:@\"]*+:(?!\d+/)[^\s@\"]{1,200}+(?=@)")
QUERY = re.compile(r"(?<=[?&])(?P<name>[\w.-]++)=(?P<value>[^\s&#?'\",)]++)")
AUTHORIZATION = re.compile(
    r"(?P<lead>authorization['\"]?[:=] ?b?['\"]?(?:bearer|basic|token) +)[^\s'\",]+", re.IGNORECASE
)
SCHEME = re.compile(r"(?P<lead>\b(?:[Bb]earer|Basic) +)(?P<value>[\w.~+/=-]{6,})")
SETTING = re.compile(
    r"""
    (?<![\w-])
    (?P<name>[\w-]*?(?:password|passwd|passphrase|secret|credentials?|authorization|cookie
                       |token|key))
    (?P<sign>['"]?[ ]?[:=](?!=)[ ]? | (?:',)?[ ])
    (?:(?:bearer|basic|token)[ ](?=\*\*\*))?
    (?=(?P<quote>b?['"])?)
    """,
    re.IGNORECASE | re.VERBOSE,
)
VALUE = re.compile(r"""b?"(?P<double>[^"\n]*)|b?'(?P<single>[^'\n]*)|(?P<bare>[^\s'"&,;)\]}]*)""")
KNOWN_TOKEN = re.compile(
    r"""
    (?<![A-Za-z0-9])
    (?: (?:hf|gh[pousr]|npm|[sr]k_live)_[A-Za-z0-9]{16,}
      | (?:github_pat_|glpat-|sk-|xox[abeprs]-|pypi-Ag|AIza|ya29\.)[\w-]{16,}
      | A[KS]IA[A-Z0-9]{16,}
    )
    | (?<![\w-])eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*+
    | -----BEGIN[A-Z ]{1,20}PRIVATE[ ]KEY-----[\w\s+/=\\]*+
    """,
    re.VERBOSE,
)


@functools.lru_cache(maxsize=4096)  # It is asked of every variable and of every field of every row.
def is_secret(name: str, value: str) -> bool:
    """Return whether a setting of this name and value is a password or a token."""
    if value.lower() in NO_VALUE:
        return False
    if PASSWORD_NAME.search(name):
        return True
    if not TOKEN_NAME.search(name) or LANGUAGE_TOKEN_NAME.search(name):
        return False
    return not SMALL_NUMBER.fullmatch(value)


def secrets_in_environment() -> tuple[str, ...]:
    """Return the values of variables whose names say that they are secret, the longest first."""
    found = set()
    for name, value in os.environ.items():
        is_a_key = KEY_VARIABLE_NAME.search(name) and not PLAIN_WORD.fullmatch(value)
        if is_a_key or is_secret(name, value) or VARIABLE_NAME.search(name):
            # An error may quote one line of the value, or the value as part of a URL.
            found |= {value, quote(value, safe="", errors="replace"), *value.splitlines()}
    long_enough = [value for value in found if len(value.strip()) >= SHORTEST_VARIABLE]
    return tuple(sorted(long_enough, key=len, reverse=True))


def without_secrets(text: str, known: Sequence[str] | None = None) -> str:
    """Mask each password and token. `known` saves reading the environment for each text."""
    if known is None:
        known = secrets_in_environment()
    for secret in known:
        text = text.replace(secret, MASK)
    text = KNOWN_TOKEN.sub(MASK, text)
    text = USER_INFO.sub(MASK, text)
    text = USER_INFO_WITH_SLASH.sub(MASK, text)
    text = QUERY.sub(_masked_query, text)
    text = AUTHORIZATION.sub(rf"\g<lead>{MASK}", text)
    text = SCHEME.sub(_masked_scheme, text)
    return _without_secret_settings(text)


def _masked_query(found: re.Match[str]) -> str:
    name = found["name"]
    value = found["value"]
    last_word = re.split(r"[_.-]", name.lower())[-1]
    if last_word in QUERY_NAMES or is_secret(name, value):
        return f"{name}={MASK}"
    return found[0]


def _masked_scheme(found: re.Match[str]) -> str:
    if PLAIN_WORD.fullmatch(found["value"]):  # As in "Basic indexing".
        return found[0]
    return found["lead"] + MASK


def _without_secret_settings(text: str) -> str:
    """Mask the value in `name=value`, `'name': 'value'` and `--name value`."""
    pieces = []
    copied_up_to = 0
    for setting in SETTING.finditer(text):
        if setting.start() < copied_up_to or not _is_a_setting(setting):
            continue
        value = VALUE.match(text, setting.end())
        assert value and value.lastgroup
        start, end = value.span(value.lastgroup)
        pieces.append(text[copied_up_to:start])
        pieces.append(MASK if _holds_a_secret(setting, text[start:end]) else text[start:end])
        copied_up_to = end
    return "".join(pieces) + text[copied_up_to:]


def _is_a_setting(setting: re.Match[str]) -> bool:
    """Return whether the match sets a value, under a name that a secret could have."""
    name = setting["name"]
    sign = setting["sign"]
    if "=" not in sign and ":" not in sign and not name.startswith("--"):
        return False
    return is_secret(name, MASK)


def _holds_a_secret(setting: re.Match[str], value: str) -> bool:
    name = setting["name"]
    sign = setting["sign"]
    in_a_sentence = sign == " " or (sign == ": " and not PASSWORD_NAME.search(name))
    if in_a_sentence and not setting["quote"] and PLAIN_WORD.fullmatch(value):
        return False  # As in "unexpected token: else" and "--password takes a number".
    return is_secret(name, value)
