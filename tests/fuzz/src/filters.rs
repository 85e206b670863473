//! The filter language. What parses is then applied to some rows, in both directions.

use basalt_lsm::RowFilter;
use basalt_proto::table::{Cell, Row};

pub fn run(input: &[u8]) -> bool {
    let Ok(filter) = basalt_proto::filter::parse(input) else { return false };
    let cell = |qualifier: &'static str| Cell {
        family: "f".into(),
        qualifier: qualifier.into(),
        timestamp: 5,
        value: "value".into(),
        ..Cell::default()
    };
    for (reversed, keys) in [(false, ["a", "row"]), (true, ["row", "a"])] {
        let Ok(mut row_filter) = RowFilter::new(&filter, reversed) else { return false };
        for key in keys {
            let row = Row { key: key.into(), cells: ["", "p", "q"].map(cell).into() };
            if row_filter.sift(row).is_err() {
                return false;
            }
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "(PrefixFilter('ro') AND KeyOnlyFilter()) OR SKIP ValueFilter(!=, 'binary:it''s')",
        "WHILE RowFilter(<=, 'binaryprefix:r') AND FirstKeyOnlyFilter() AND PageFilter(1)",
        r"QualifierFilter(=, 'regexstring:^(?i)[p-q&&[^x]]+\Q.\E\p{Alpha}{1,3}$')",
        r"ValueFilter(=, 'regexstring:(?x)(?<=\bv)(?<n>a|l)+?(?!\k<n>)(?>\x75e*+){1,2}\1?$')",
        "SingleColumnValueFilter('f', 'q', =, 'substring:al', true, false)",
        "SingleColumnValueExcludeFilter('f', 'q', >, 'binary:a') OR FamilyFilter(>=, 'binary:f')",
        "ColumnRangeFilter('p', true, 'q', false) OR ColumnPaginationFilter(2, 1)",
        "MultipleColumnPrefixFilter('p', 'q') AND TimestampsFilter(5, 6) AND ColumnPrefixFilter('p')",
        "DependentColumnFilter('f', 'q', true, =, 'binary:value') OR InclusiveStopFilter('b')",
        "ColumnCountGetFilter(2) AND ColumnValueFilter('f', 'q', <, 'binary:z')",
    ];
    seeds.map(Vec::from).into()
}
