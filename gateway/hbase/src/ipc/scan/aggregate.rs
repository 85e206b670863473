//! HBase's aggregation endpoint, built in. A call covers one region, and the client combines them.

use std::cmp::Ordering;

use basalt_proto::filter::{FirstKeyOnly, Kind};
use basalt_proto::table::{PackedRow, Selection};
use bytes::Bytes;
use prost::Message;

use super::results::{Results, Wants};
use super::source::Source;
use crate::ipc::RowsCall;
use crate::ipc::exception::{Exception, Outcome};
use crate::ipc::wire::{self, AggregateResponse};

const INTERPRETERS: &str = "org.apache.hadoop.hbase.client.coprocessor.";

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Max,
    Min,
    Sum,
    Average,
    Deviation,
    Median,
}

/// What a column interpreter reads from a value of 8 bytes. It passes over any other value.
trait Number: Copy + Default {
    fn read(bytes: [u8; 8]) -> Self;
    fn plus(self, other: Self) -> Self;
    fn squared(self) -> Self;
    fn order(&self, other: &Self) -> Ordering;
    fn message(self) -> Bytes;
}

/// Java's arithmetic wraps.
impl Number for i64 {
    fn read(bytes: [u8; 8]) -> Self {
        Self::from_be_bytes(bytes)
    }

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn squared(self) -> Self {
        self.wrapping_mul(self)
    }

    fn order(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn message(self) -> Bytes {
        wire::LongMsg { long_msg: self }.encode_to_vec().into()
    }
}

impl Number for f64 {
    fn read(bytes: [u8; 8]) -> Self {
        Self::from_be_bytes(bytes)
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn squared(self) -> Self {
        self * self
    }

    /// To Java every NaN is the greatest, whatever its sign.
    fn order(&self, other: &Self) -> Ordering {
        self.is_nan().cmp(&other.is_nan()).then(self.total_cmp(other))
    }

    fn message(self) -> Bytes {
        wire::DoubleMsg { double_msg: self }.encode_to_vec().into()
    }
}

#[derive(Default)]
struct Totals<N> {
    /// The least and the greatest number, if there was any.
    extremes: Option<(N, N)>,
    sum: N,
    /// The sum of the column that weights a median.
    weights: N,
    /// The sum of the squares of the finished rows' sums.
    squares: N,
    row_sum: N,
    rows: u64,
}

impl<N: Number> Totals<N> {
    fn add(&mut self, piece: &PackedRow, is_partial: bool, weight_column: Option<&[u8]>) {
        for cell in piece.iter() {
            let Ok(number) = cell.value.try_into().map(N::read) else { continue };
            if weight_column == Some(cell.qualifier) {
                self.weights = self.weights.plus(number);
                continue;
            }
            let (least, greatest) = self.extremes.unwrap_or((number, number));
            self.extremes = Some((
                std::cmp::min_by(least, number, N::order),
                std::cmp::max_by(greatest, number, N::order),
            ));
            (self.sum, self.row_sum) = (self.sum.plus(number), self.row_sum.plus(number));
        }
        if !is_partial {
            self.squares = self.squares.plus(std::mem::take(&mut self.row_sum).squared());
            self.rows += 1;
        }
    }

    fn response(self, function: Function) -> AggregateResponse {
        let (numbers, rows) = match (function, self.extremes) {
            // The client needs these of every region, even an empty one.
            (Function::Median, _) => (vec![self.sum, self.weights], None),
            (_, None) => (Vec::new(), None),
            (Function::Min, Some((least, _))) => (vec![least], None),
            (Function::Max, Some((_, greatest))) => (vec![greatest], None),
            (Function::Sum, _) => (vec![self.sum], None),
            (Function::Average, _) => (vec![self.sum], Some(self.rows)),
            (Function::Deviation, _) => (vec![self.sum, self.squares], Some(self.rows)),
        };
        let first_part = numbers.into_iter().map(N::message).collect();
        AggregateResponse { first_part, second_part: rows.map(count) }
    }
}

fn count(rows: u64) -> Bytes {
    rows.to_be_bytes().to_vec().into()
}

impl RowsCall<'_> {
    pub(in crate::ipc) async fn aggregate(
        &self,
        region: &wire::RegionSpecifier,
        method: &str,
        wire::AggregateRequest { interpreter_class_name, scan }: &wire::AggregateRequest,
    ) -> Outcome<AggregateResponse> {
        let function = match method {
            "GetRowNum" => return self.count_rows(region, scan).await,
            "GetMax" => Function::Max,
            "GetMin" => Function::Min,
            "GetSum" => Function::Sum,
            "GetAvg" => Function::Average,
            "GetStd" => Function::Deviation,
            "GetMedian" => Function::Median,
            _ => return Err(Exception::no_such_method(method)),
        };
        match interpreter_class_name.strip_prefix(INTERPRETERS) {
            Some("LongColumnInterpreter") => self.total::<i64>(region, scan, function).await,
            Some("DoubleColumnInterpreter") => self.total::<f64>(region, scan, function).await,
            _ => Err(Exception::unsupported(format_args!(
                "the column interpreter {interpreter_class_name}"
            ))),
        }
    }

    async fn count_rows(
        &self,
        region: &wire::RegionSpecifier,
        scan: &wire::Scan,
    ) -> Outcome<AggregateResponse> {
        let (mut selection, mut rows) = (scan.selection()?, 0);
        selection.filter.get_or_insert_with(|| Kind::FirstKeyOnly(FirstKeyOnly {}).into());
        self.each_piece(region, scan, selection, |_, is_partial| rows += u64::from(!is_partial))
            .await?;
        Ok(AggregateResponse { first_part: vec![count(rows)], second_part: None })
    }

    async fn total<N: Number>(
        &self,
        region: &wire::RegionSpecifier,
        scan: &wire::Scan,
        function: Function,
    ) -> Outcome<AggregateResponse> {
        // Of several columns, the client takes the last for a median's weights.
        let columns = scan.columns.first().map_or(&[][..], |family| &family.qualifiers);
        let weights =
            columns.iter().max().filter(|_| function == Function::Median && columns.len() > 1);
        let (weights, mut totals) = (weights.map(|column| &column[..]), Totals::<N>::default());
        let add = |piece: &PackedRow, is_partial| totals.add(piece, is_partial, weights);
        self.each_piece(region, scan, scan.selection()?, add).await?;
        Ok(totals.response(function))
    }

    /// Visits each piece of each row, with whether more of that row follows.
    async fn each_piece(
        &self,
        region: &wire::RegionSpecifier,
        scan: &wire::Scan,
        selection: Selection,
        mut visit: impl FnMut(&PackedRow, bool),
    ) -> Outcome<()> {
        let mut source = Source::new(self.region(region).await?, scan.bounds(), selection)?;
        let (mut results, all) = (Results::default(), usize::MAX);
        while results.end().is_none() {
            results.add(source.next(self, all).await?)?;
            let mut wants =
                Wants { results: all, rows: all, bytes: all, batch: all, takes_pieces: true };
            let mut pieces = Vec::new();
            results.take(&mut wants, &mut pieces)?;
            pieces.into_iter().for_each(|(piece, is_partial)| visit(&piece, is_partial));
            self.request.reservation.settle(results.weight());
        }
        Ok(())
    }
}
