"""JSON output."""

import msgspec


def render_json(value: msgspec.Struct) -> str:
    """Each top-level key on a line, and each row of a table on its own, so that a baseline diffs well in git."""
    lines = []
    for key, item in msgspec.structs.asdict(value).items():
        if isinstance(item, list) and item:
            text = b"[\n    %b\n  ]" % b",\n    ".join(map(msgspec.json.encode, item))
        else:
            text = msgspec.json.encode(item)
        lines.append(b'  "%b": %b' % (key.encode(), text))
    return (b"{\n%b\n}\n" % b",\n".join(lines)).decode()
