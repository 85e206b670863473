//! The HBase-Spark connector's push-down filter, as a tree of Basalt's own filters.
//!
//! Its expression is words between single spaces: `( LEFT AND RIGHT )`, the same with `OR`,
//! `COLUMN isNull`, `COLUMN isNotNull`, or `COLUMN OPERATOR NUMBER`, where the number is that of a value.

use std::collections::HashMap;
use std::str::Split;

use basalt_proto::filter::{
    ColumnTest, Comparator, Comparison, Kind, List, Operator, SingleColumnValue,
};
use basalt_proto::table::check_size;
use bytes::Bytes;

use super::exception::{Exception, Outcome};
use super::filter::MAX_BYTES;
use super::wire::SqlPredicatePushDownFilter;
use super::wire::sql_predicate_push_down_filter::Column;

pub const FILTER: &str = "org.apache.hadoop.hbase.spark.SparkSQLPushDownFilter";
const ENCODER: &str = "org.apache.hadoop.hbase.spark.datasources.NaiveEncoder";
/// Each `AND` of a query adds a level, although a run of them becomes one list.
const MAX_PARENTHESES: usize = 256;

pub fn translate(filter: SqlPredicatePushDownFilter) -> Outcome<Kind> {
    let encoder = filter.encoder_class_name();
    if ![ENCODER, ""].contains(&encoder) {
        return Err(Exception::unsupported(format_args!(
            "the Spark connector's encoder {encoder}"
        )));
    }
    let mut parser = Parser {
        words: filter.expression.split(' '),
        columns: filter.columns.iter().map(|column| (column.name.as_str(), column)).collect(),
        values: &filter.values,
        bytes: 0,
    };
    let kind = parser.expression(0)?;
    parser.words.next().map_or(Ok(kind), |extra| Err(unexpected(extra)))
}

struct Parser<'a> {
    words: Split<'a, char>,
    columns: HashMap<&'a str, &'a Column>,
    values: &'a [Bytes],
    /// The size of the translation so far, in which a value or a column may be repeated.
    bytes: usize,
}

impl<'a> Parser<'a> {
    fn word(&mut self) -> Outcome<&'a str> {
        self.words.next().ok_or_else(|| Exception::refusal("Spark's filter ends too soon"))
    }

    fn expression(&mut self, depth: usize) -> Outcome<Kind> {
        let first = self.word()?;
        if first != "(" {
            return self.predicate(first);
        }
        if depth == MAX_PARENTHESES {
            let message = format_args!("Spark's filter nests at most {MAX_PARENTHESES} deep");
            return Err(Exception::refusal(message));
        }
        let (left, gate) = (self.expression(depth + 1)?, self.word()?);
        let mut list = List::default();
        for side in [left, self.expression(depth + 1)?] {
            match (gate, side) {
                ("AND", Kind::All(alike)) | ("OR", Kind::Any(alike)) => {
                    list.filters.extend(alike.filters)
                }
                (_, other) => list.filters.push(other.into()),
            }
        }
        match (gate, self.word()?) {
            ("AND", ")") => Ok(Kind::All(list)),
            ("OR", ")") => Ok(Kind::Any(list)),
            ("AND" | "OR", other) | (other, _) => Err(unexpected(other)),
        }
    }

    fn predicate(&mut self, name: &str) -> Outcome<Kind> {
        let test = self.word()?;
        let (operator, (comparator, operand)) = match test {
            "Pass" => return self.word().map(|_| Kind::All(List::default())),
            "isNull" => (Operator::Equal, (Comparator::Null, Bytes::new())),
            "isNotNull" => (Operator::NotEqual, (Comparator::Null, Bytes::new())),
            "==" => (Operator::Equal, (Comparator::Binary, self.value()?)),
            "!=" => (Operator::NotEqual, (Comparator::Binary, self.value()?)),
            "startsWith" => (Operator::Equal, (Comparator::Prefix, self.value()?)),
            "<" => (Operator::Less, self.typed_value()?),
            "<=" => (Operator::LessOrEqual, self.typed_value()?),
            ">" => (Operator::Greater, self.typed_value()?),
            ">=" => (Operator::GreaterOrEqual, self.typed_value()?),
            other => return Err(unexpected(other)),
        };
        // A column with no family is the row key, or some unknown part of it. Spark narrows the
        // scan by the key and tests each row again, so it is safe to pass a row that cannot be judged.
        let column = self.columns.get(name).filter(|column| !column.family.is_empty());
        let Some(&Column { family, qualifier, .. }) = column else {
            return Ok(Kind::All(List::default()));
        };
        self.bytes += size_of::<Kind>() + family.len() + qualifier.len() + operand.len();
        check_size("filter", self.bytes, MAX_BYTES)?;
        let (operator, comparator) = (operator.into(), comparator.into());
        let comparison = Comparison { operator, comparator, operand, offset: 0 };
        let (family, qualifier) = (family.clone(), qualifier.clone());
        Ok(Kind::SingleColumnValue(SingleColumnValue {
            test: Some(ColumnTest { family, qualifier, comparison: Some(comparison) }),
            drop_if_missing: test != "isNull",
            ..SingleColumnValue::default()
        }))
    }

    fn value(&mut self) -> Outcome<Bytes> {
        let word = self.word()?;
        let value = word.parse().ok().and_then(|number: usize| self.values.get(number));
        value.cloned().ok_or_else(|| unexpected(word))
    }

    /// The first byte of a value that is compared by order gives its type.
    fn typed_value(&mut self) -> Outcome<(Comparator, Bytes)> {
        let value = self.value()?;
        let comparator = match value.first() {
            None => return Err(Exception::refusal("a value in Spark's filter has no type")),
            // These are a short, an int, a long and a timestamp.
            Some(1..=3 | 8) => Comparator::Integer,
            Some(4 | 5) => Comparator::Float,
            Some(_) => Comparator::Binary,
        };
        Ok((comparator, value.slice(1..)))
    }
}

fn unexpected(word: &str) -> Exception {
    Exception::refusal(format_args!("Spark's filter has an unexpected {word:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(expression: &str) -> Outcome<Kind> {
        let column = Column { family: "f".into(), qualifier: "q".into(), name: "a".into() };
        translate(SqlPredicatePushDownFilter {
            expression: expression.into(),
            values: vec![Bytes::new(), vec![0; 1 << 20].into()],
            columns: vec![column],
            encoder_class_name: None,
        })
    }

    fn all_of(count: usize, predicate: &str) -> String {
        format!(
            "{}{predicate}{}",
            "( ".repeat(count - 1),
            format!(" AND {predicate} )").repeat(count - 1)
        )
    }

    #[test]
    fn a_run_of_one_gate_becomes_one_list() {
        let Ok(Kind::All(list)) = parse(&all_of(200, "a isNull")) else { panic!("not a list") };
        assert_eq!(list.filters.len(), 200);
    }

    #[test]
    fn a_malformed_or_oversized_expression_is_refused_by_its_cause() {
        let cases = [
            ("", "ends too soon"),
            ("a == 2", "unexpected \"2\""),
            ("a < 0", "has no type"),
            ("a isNull b", "unexpected \"b\""),
            ("( a isNull XOR a isNull )", "unexpected \"XOR\""),
            (&"( ".repeat(100_000), "nests at most"),
            (&all_of(9, "a == 1"), "over the limit"),
        ];
        for (expression, cause) in cases {
            let message = parse(expression).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
