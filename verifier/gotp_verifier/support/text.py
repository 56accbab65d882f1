"""Other people's text, made safe to show."""

import re

# Control and bidirectional characters, which could rewrite the screen or disguise a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


# Variation selectors, joiners and fillers, which Python counts as printable.
_BLANK = re.compile(
    "[\\u034f\\u115f\\u1160\\u17b4\\u17b5\\u180b-\\u180f\\u2800\\u3164\\ufe00-\\ufe0f\\uffa0\\U000e0100-\\U000e01ef]"
)


def printable(text: object, keep: str = "") -> str:
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def quoted_name(name: object) -> str:
    """For a field, a role or a label in an error. What does not look like a name may be private, and is not shown."""
    shown = isinstance(name, int | float) or re.fullmatch(r"[A-Za-z_][A-Za-z_0-9.:-]{0,39}|-?[0-9.]{1,4}", str(name))
    return repr(name) if shown and len(str(name)) <= 40 else "something else"


def code_points(characters: str) -> list[str]:
    return [f"U+{ord(character):04X}" for character in characters]


def quoted_field(name: object) -> str:
    """A column's name may also be a few short words."""
    return repr(name) if re.fullmatch(r"[\w@$][\w.:-]{0,15}( [\w.:()-]{1,15}){0,2}", str(name)) else quoted_name(name)


def revealed(text: object, keep: str = "") -> str:
    """With an escape for each character that a model reads and a person does not see."""
    return "".join(
        letter if letter in keep or (letter.isprintable() and not _BLANK.match(letter)) else ascii(letter)[1:-1]
        for letter in str(text)
    )
