"""Bounds far above real use, which keep a damaged file from exhausting the kernel."""

from nbprof.errors import FormatError

LARGEST_CONTENT_BYTES = 64 << 30
LARGEST_JSON_VALUE_BYTES = 256 << 20
"""One event, or the metadata on either side of the events."""
LARGEST_PROTOBUF_BYTES = 2 << 30
LARGEST_MANIFEST_BYTES = 1 << 30
LARGEST_COLUMNS_BYTES = 16 << 30
MOST_EVENTS = 100_000_000
MOST_DEVICES = 2**31
"""A device's index must be below this, to fit in an int32 column."""
MOST_FOLDER_ENTRIES = 50_000
MOST_GZIP_LAYERS = 2
DEEPEST_JSON = 200
"""Always readable, and not checked: deeper JSON is refused only if the parser cannot follow it."""
LARGEST_PICKLE_BYTES = 512 << 20
MOST_PICKLE_OPCODES = 100_000_000
DEEPEST_PICKLE = 32
MOST_SNAPSHOT_ENTRIES = 5_000_000
"""Blocks and events of the history. One that a pickle refers to again counts again."""

HIGHEST_EXPANSION = 500
"""Real traces expand 10 to 40 times, and gzip cannot pass 1,032."""
EXPANSION_GRACE_BYTES = 64 << 20


def check_event_count(count: int) -> None:
    if count > MOST_EVENTS:
        raise FormatError(f"it has more than {MOST_EVENTS:,} events, which is the limit")


def check_size(stored_bytes: int, content_bytes: int) -> None:
    if content_bytes > LARGEST_CONTENT_BYTES:
        raise FormatError(f"it is over {LARGEST_CONTENT_BYTES >> 30} GB, which is the limit")
    if content_bytes > max(EXPANSION_GRACE_BYTES, stored_bytes * HIGHEST_EXPANSION):
        raise FormatError(
            f"it expands over {HIGHEST_EXPANSION} times, which is the limit; "
            "if you trust it, gunzip it first"
        )
