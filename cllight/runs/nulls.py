"""Let ``null`` reach an option that lies two or more classes deep, such as ``--model.network.image_size``.

jsonargparse hands such a value down as Python's text for it, so that null would arrive as the word None.
"""

import re
from collections.abc import Sequence

HOLDS_NULL = re.compile(r"null|[\[{].*\bnull\b.*")


def with_deep_nulls(arguments: Sequence[str]) -> list[str]:
    """``--model.a.b null`` becomes ``--model.a={b: null}``, which is handed down whole."""
    words, rewritten = list(arguments), []
    while words:
        word = words.pop(0)
        option, joined, value = word.partition("=")
        value = value if joined else "".join(words[:1])
        group, *path = option.replace(".init_args", "").split(".")
        is_entry = "options" in path[:-1]  # of a dictionary, whose other entries would be lost
        if group == "--model" and len(path) > 1 and not is_entry and HOLDS_NULL.fullmatch(value):
            for name in reversed(path[1:]):
                value = f"{{{name}: {value}}}"
            word, words = f"--model.{path[0]}={value}", words if joined else words[1:]
        rewritten.append(word)
    return rewritten
