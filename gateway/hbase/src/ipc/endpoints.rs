//! The coprocessor endpoints that are built in, and atomic changes to several rows.

use std::collections::BTreeMap;

use basalt_proto::regionserver::{MutateRows, RowCondition};
use basalt_proto::table::Durability;
use prost::Message;

use super::exception::{Exception, Outcome};
use super::mutation::{self, Write};
use super::wire::{self, CompareType};
use super::{RowsCall, decode, filter, names};

const PACKAGE: &str = "org.apache.hadoop.hbase.protobuf.generated";

impl RowsCall<'_> {
    pub async fn exec_service(
        &self,
        wire::CoprocessorServiceRequest { region, call }: wire::CoprocessorServiceRequest,
    ) -> Outcome<wire::CoprocessorServiceResponse> {
        let (class, response) = match (&*call.service_name, &*call.method_name) {
            ("AggregateService", method) => {
                let response =
                    self.aggregate(&region, method, &decode::bounded(call.request)?).await?;
                ("AggregateProtos$AggregateResponse", response.encode_to_vec())
            }
            ("MultiRowMutationService", "MutateRows") => {
                let response = self.mutate_rows(&region, decode::bounded(call.request)?).await?;
                ("MultiRowMutationProtos$MutateRowsResponse", response.encode_to_vec())
            }
            ("AuthenticationService", "GetAuthenticationToken") => {
                let response = self.issue_token().await?;
                ("AuthenticationProtos$GetAuthenticationTokenResponse", response.encode_to_vec())
            }
            ("AuthenticationService", "WhoAmI") => {
                ("AuthenticationProtos$WhoAmIResponse", self.who_am_i().encode_to_vec())
            }
            _ => return Err(Exception::coprocessors()),
        };
        let value = wire::NameBytesPair {
            name: format!("{PACKAGE}.{class}"),
            value: Some(response.into()),
        };
        Ok(wire::CoprocessorServiceResponse { region, value })
    }

    async fn mutate_rows(
        &self,
        region: &wire::RegionSpecifier,
        request: wire::MutateRowsRequest,
    ) -> Outcome<wire::MutateRowsResponse> {
        let region = names::writable(self.region(region).await?)?;
        let mut by_row = BTreeMap::new();
        for sent in request.mutations {
            let sent = wire::MutationProto { nonce: request.nonce, ..sent };
            let write = Write::new(sent, Vec::new(), request.nonce_group)?;
            let write = match by_row.remove(&write.mutation.row) {
                Some(earlier) => Write::and(earlier, write)?,
                None => write,
            };
            by_row.insert(write.mutation.row.clone(), write);
        }
        let durability = by_row.values().map(|write| write.durability).reduce(mutation::stronger);
        let mut mutations = Vec::from_iter(by_row.into_values().map(|write| write.mutation));
        mutations.iter_mut().for_each(|mutation| mutation.returns_cells = false);
        let mutate = MutateRows {
            mutations,
            conditions: request
                .conditions
                .into_iter()
                .map(row_condition)
                .collect::<Outcome<_>>()?,
            durability: durability.unwrap_or(Durability::Default).into(),
        };
        let processed = Some(self.ask_region(region, mutate).await?.is_applied);
        Ok(wire::MutateRowsResponse { processed })
    }
}

/// Unlike `checkAndMutate`, the endpoint ignores the operator when no value is expected.
fn row_condition(mut sent: wire::Condition) -> Outcome<RowCondition> {
    if let Some(comparator) = sent.comparator.as_ref().filter(|_| sent.filter.is_none())
        && filter::comparison(Default::default(), comparator)?.operand.is_empty()
    {
        sent.set_compare_type(CompareType::Equal);
    }
    let row = sent.row.clone();
    Ok(RowCondition { row, condition: Some(mutation::translate_condition(sent)?) })
}
