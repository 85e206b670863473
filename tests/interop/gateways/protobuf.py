"""Protobuf messages, field by field."""


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    """A field of bytes, text or a number. None is left out."""
    match value:
        case None:
            return b""
        case int():
            return varint(number << 3) + varint(value)
        case str():
            return field(number, value.encode())
    return varint(number << 3 | 2) + varint(len(value)) + value


def fields(message):
    """The values of each field, by its number."""
    rest, found = iter(message), {}

    def number(first):
        return first if first < 128 else first - 128 + (number(next(rest)) << 7)

    for first in rest:
        key, value = number(first), number(next(rest))
        if key & 7 == 2:
            value = bytes(next(rest) for _ in range(value))
        found.setdefault(key >> 3, []).append(value)
    return found


def cell_set(message):
    """Each row's key, with the column, timestamp and value of each of its cells."""
    rows = [fields(row) for row in fields(message).get(1, [])]
    cells = [[fields(cell) for cell in row[2]] for row in rows]
    return [
        (row[1][0], [(cell[2][0], cell[3][0], cell[4][0]) for cell in own])
        for row, own in zip(rows, cells, strict=True)
    ]


def frames(stream):
    """The messages of a scan, each of which follows its length in two bytes."""
    while stream:
        end = 2 + int.from_bytes(stream[:2])
        assert end <= len(stream)
        yield stream[2:end]
        stream = stream[end:]
