"""One colour for each thing, in charts and styles alike, on light and dark backgrounds.

Exposed communication is warm and all else cool. Colours that colour-blind readers could confuse differ in lightness.
"""

COLOURS = {
    "exposed_wait": "#c0391b",
    "exposed_comm": "#e8851c",
    "exposed_transfer": "#f3c45f",
    "exposed_copy": "#12866f",
    "fused": "#6a4cb8",
    "compute": "#7ba7d7",
    "idle": "rgba(140,146,156,0.32)",
    "comm": "#a98f6d",
    "host": "#77808c",
    "caused": "#b0409a",
    "plain": "#8593a6",
}

# Bars are stacked in this order, so that exposed time starts on the axis and can be compared by eye.
BUCKETS = {
    "exposed_wait": "Exposed: waiting",
    "exposed_transfer": "Exposed: transfer",
    "exposed_comm": "Exposed communication",
    "exposed_copy": "Exposed copies",
    "fused": "Fused",
    "compute": "Compute",
    "idle": "Idle",
}


def faded(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(COLOURS[colour][1:])
    return f"rgba({red},{green},{blue},{opacity})"
