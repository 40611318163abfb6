"""Limits on imported files. docs/import.md lists them.

There is no limit on size, since a real trace can have many gigabytes. Instead, these keep the time
and the disk space that an import takes in proportion to the file's size.
"""

NO_TOOL_WRITES_THAT = "No profiler writes that. Check that the file is a trace, or record it again."

# Real traces unpack to 20 to 50 times their size. Gzip can reach 1,000.
MAX_EXPANSION = 200
# Up to this much may be unpacked from a file however small it is.
FREE_UNPACKED_BYTES = 256 << 20
# Unpacked copies may take this share of the free space, so that other programs can still write.
MAX_DISK_SHARE = 0.9
MAX_MEMBERS = 10_000
MAX_LISTED_MEMBERS = 10
MAX_ARCHIVE_DEPTH = 3
MAX_FOLDER_DEPTH = 32
# The events of an XLA profile are linked to each other in memory.
MAX_XLA_EVENTS = 10_000_000
MAX_BLANK_BYTES = 16 << 20
# This many lines or packets are allowed however short they are: a spreadsheet can save a million
# empty rows. Beyond that, they must average LEAST_PIECE_BYTES.
FREE_PIECES = {"lines": 2_000_000, "packets": 100_000}
LEAST_PIECE_BYTES = 8

EXPANDS_TOO_FAR = (
    f"unpacks to more than the limit, which is {MAX_EXPANSION} times its size "
    f"or {FREE_UNPACKED_BYTES >> 20} MiB if that is more"
)


def expands_too_far(unpacked_bytes: int, packed_bytes: int) -> bool:
    """Check whether compressed data has unpacked to more than the limit."""
    return unpacked_bytes > max(FREE_UNPACKED_BYTES, MAX_EXPANSION * packed_bytes)


def fills_the_disk(room_bytes: int) -> str:
    """Describe the limit on unpacked copies, to follow the file's name in an error."""
    return (
        f"unpacks to more than the limit of {room_bytes >> 20:,} MiB, which is "
        f"{MAX_DISK_SHARE:.0%} of the free space where the session goes"
    )


def are_too_many(pieces: str, count: int, size_bytes: int) -> bool:
    """Check for too many nearly empty "lines" or "packets", each of which takes time to read."""
    return count > FREE_PIECES[pieces] and count * LEAST_PIECE_BYTES > size_bytes


def too_many(pieces: str) -> str:
    """Describe the limit that `are_too_many` checks, to follow the file's name in an error."""
    return (
        f"has more than the limit of {FREE_PIECES[pieces]:,} {pieces} that are nearly empty "
        f"(under {LEAST_PIECE_BYTES} bytes on average)"
    )
