"""What the three gateways' rounds of requests have in common.

No request depends on a reply, so each side is sent the same ones, and their transcripts must agree.
HBase's answer can depend on when it flushed, if a put is older than a delete or a version has been
pushed out. So families keep every version, and a row either always has its timestamps chosen here,
in rising order, or always has the server's.
"""

import random
import time

REQUESTS = 500
VERSIONS = 1000
# Any later timestamp is a server's.
LAST_CHOSEN = 10**12

DATED_ROWS = [b"a", b"a b", b"a+b", b"a,b", b"a/b", b"ab", "bé".encode(), b"b\xfe\xff\xfb"]
CURRENT_ROWS = [b"a%41", b"b", b"c", b"c\x00d"]
ROWS = DATED_ROWS + CURRENT_ROWS
FAMILIES = [b"f", b"g"]
QUALIFIERS = [b"", b"p", b"q", b"q:r", b"x y", b"x,y", "é".encode()]
VALUES = [b"", b"1", b"v", b"value", b"<&\"'>", b"\x00\xff\xfe", b"w" * 300]
COUNTERS = [b"m", b"n"]

# None seeks within a row, where HBase would pass over a family's tombstone and show deleted cells.
CELL_FILTERS = [
    "KeyOnlyFilter()",
    "FirstKeyOnlyFilter()",
    "PrefixFilter('a')",
    "QualifierFilter(=, 'binaryprefix:q')",
    "ValueFilter(=, 'binaryprefix:v')",
    "QualifierFilter(>=, 'binary:q') AND FamilyFilter(=, 'binary:f')",
    "RowFilter(!=, 'substring:b')",
]
# HBase fails a scan in batches under these, and may fail a reversed one.
ROW_FILTERS = ["SingleColumnValueFilter('f', 'q', !=, 'binary:v', true, true)", "PageFilter(3)"]


class Round:
    """Subclasses give `ACTIONS`, the weights of their methods, and `create` and `administer`."""

    def __init__(self, address, seed, number):
        self.address, self.number = address, number
        self.random = random.Random(f"{seed} {number}")
        self.choice = self.random.choice
        self.table = f"{type(self).__name__.lower()}_{seed}_{number}"
        self.transcript = []
        self._clock = 0

    def play(self):
        """Returns each request with its reply."""
        self.create()
        names, weights = zip(*self.ACTIONS.items(), strict=True)
        while len(self.transcript) < REQUESTS:
            getattr(self, self.random.choices(names, weights)[0])()
        # HBase takes a second for each change of a schema.
        if self.number == 0:
            self.administer()
        return self.transcript

    def chance(self, odds):
        return self.random.random() < odds

    def maybe(self, value, odds=0.3):
        return value if self.chance(odds) else None

    def some(self, choices, most=3, least=1):
        return self.random.sample(choices, self.random.randint(least, min(most, len(choices))))

    def table_name(self):
        return "absent" if self.chance(0.01) else self.table

    def family(self):
        return b"absent" if self.chance(0.01) else self.choice(FAMILIES)

    def column(self):
        return self.family() + b":" + self.choice(QUALIFIERS)

    def columns(self):
        """Different columns, of families that exist."""
        return self.some([family + b":" + it for family in FAMILIES for it in QUALIFIERS], 4)

    def selected(self):
        """Columns and whole families."""
        count = self.choice([0, 0, 1, 1, 2, 3])
        return [self.family() if self.chance(0.4) else self.column() for _ in range(count)]

    def put_time(self, row):
        """The timestamp for a put, which is None if the server is to choose it."""
        if row in CURRENT_ROWS:
            # HBase hides a put that has the millisecond of a delete.
            time.sleep(0.002)
            return None
        self._clock += 1
        return self._clock

    def delete_time(self, row):
        return self.put_time(row) and self.past()

    def past(self):
        return self.random.randint(max(1, self._clock - 40), self._clock or 1)

    def period(self):
        start = self.past() - 1
        return start, start + self.random.randint(1, 40)

    def ends(self, rows, is_reversed):
        """Where a scan starts and stops. Either may be None."""
        ends = sorted([self.choice(rows), self.choice(rows)], reverse=is_reversed)
        return [self.maybe(end, 0.5) for end in ends]

    def filter(self, only_of_cells=False):
        return self.maybe(self.choice(CELL_FILTERS + ([] if only_of_cells else ROW_FILTERS)))
