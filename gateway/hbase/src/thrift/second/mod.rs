//! HBase's second Thrift interface, `THBaseService`. Its structs are known by their field numbers.

mod descriptors;
mod reads;
mod tables;
mod writes;

use basalt_proto::{Result, bail};

use super::value::{Fields, Type, Value};
use super::{Answer, Gateway, Outcome};

/// Whether a call is to this interface's form of a method whose name both interfaces have. The two
/// forms differ in an argument that this one requires.
pub fn has_call(method: &str, args: &Fields) -> bool {
    let type_of = |id| args.0.iter().find(|field| field.0 == id).map(|field| field.1.r#type());
    match method {
        "get" | "mutateRow" | "increment" | "append" => type_of(2) == Some(Type::Struct),
        "checkAndPut" => type_of(4).is_some(),
        "createTable" | "deleteTable" | "enableTable" | "disableTable" | "isTableEnabled"
        | "isTableAvailable" => type_of(1) == Some(Type::Struct),
        _ => false,
    }
}

/// Answers the calls of the second interface.
pub struct Second<'a>(pub &'a Gateway);

impl Second<'_> {
    pub async fn answer(&self, method: &str, args: &Fields) -> Outcome<Answer> {
        let table = || args.get::<String>(1).map(|name| self.0.client.table(&name));
        let rows = match method {
            "get" => reads::get(table()?, args.get(2)?).await?,
            "getMultiple" => reads::get_many(table()?, args.get(2)?).await?,
            "getScannerRows" => self.0.next_rows(args.get(1)?, count(args, 2)?, true).await?,
            "getScannerResults" => reads::scan(table()?, args.get(2)?, count(args, 3)?).await?,
            "increment" => writes::increment(table()?, args.get(2)?).await?,
            "append" => writes::append(table()?, args.get(2)?).await?,
            _ => return self.answer_without_rows(method, args).await.map(Answer::Value),
        };
        Ok(Answer::Rows(rows))
    }

    async fn answer_without_rows(&self, method: &str, args: &Fields) -> Outcome {
        let gateway = self.0;
        let table = || args.get::<String>(1).map(|name| gateway.client.table(&name));
        let name = || descriptors::read_name(args.get(1)?);
        match method {
            "exists" => Ok(reads::exist(table()?, vec![args.get(2)?]).await?.pop()),
            "existsAll" => {
                Ok(Some(Value::List(Type::Bool, reads::exist(table()?, args.get(2)?).await?)))
            }
            "openScanner" => gateway.open(reads::scanner(table()?, args.get(2)?)?),
            // Unlike the first interface, this one takes an unknown scanner to be closed already.
            "closeScanner" => gateway.close(args.get(1)?).or(Ok(None)),

            "put" => writes::apply_all(table()?, vec![args.get(2)?], writes::put).await,
            "putMultiple" => writes::apply_all(table()?, args.get(2)?, writes::put).await,
            "deleteSingle" => writes::apply_all(table()?, vec![args.get(2)?], writes::delete).await,
            "deleteMultiple" => {
                writes::apply_all(table()?, args.get(2)?, writes::delete).await?;
                Ok(Some(Value::records([])))
            }
            "mutateRow" => writes::apply_all(table()?, vec![args.get(2)?], writes::of_row).await,
            "checkAndPut" => writes::apply_if_equal(table()?, args, writes::put).await,
            "checkAndDelete" => writes::apply_if_equal(table()?, args, writes::delete).await,
            "checkAndMutate" => writes::check_and_mutate(table()?, args).await,

            "getRegionLocation" => self.location(args.get(1)?, args.get(2)?).await,
            "getAllRegionLocations" => self.locations(args.get(1)?).await,
            "deleteTable" => gateway.delete_table(name()?).await,
            "enableTable" => gateway.set_enabled(name()?, true).await,
            "disableTable" => gateway.set_enabled(name()?, false).await,
            "isTableEnabled" => gateway.is_in_state(name()?, true).await,
            "isTableDisabled" => gateway.is_in_state(name()?, false).await,
            "isTableAvailable" | "isTableAvailableWithSplit" => {
                gateway.is_available(name()?, args.or_default(2)?).await
            }
            "tableExists" => Ok(Some(self.schema(name()?).await?.is_some().into())),
            "getTableDescriptor" => self.describe(name()?).await,
            "getTableDescriptors" => self.describe_each(args.get(1)?).await,
            "getTableNamesByPattern" => Ok(tables::names(self.matching(args.optional(1)?).await?)),
            "getTableDescriptorsByPattern" => {
                Ok(tables::described(self.matching(args.optional(1)?).await?))
            }
            "getTableNamesByNamespace" => Ok(tables::names(self.within(args.get(1)?).await?)),
            "getTableDescriptorsByNamespace" => {
                Ok(tables::described(self.within(args.get(1)?).await?))
            }

            "getNamespaceDescriptor" => Ok(Some(self.namespace(args.get(1)?).await?)),
            "listNamespaceDescriptors" => self.describe_namespaces().await,
            "listNamespaces" => self.list_namespaces().await,
            _ => self.change(method, args).await.map(|()| None),
        }
    }
}

/// How many results a call asks for.
fn count(args: &Fields, id: i16) -> Result<i32> {
    Ok(args.optional(id)?.unwrap_or(1))
}

/// Refuses the struct in this field, of labels or of an expression, unless it is empty.
fn check_no_visibility(asked: &Fields, id: i16) -> Result<()> {
    let is_empty = |labels: &Fields| {
        labels.0.is_empty() || labels.get::<Vec<&Fields>>(1).is_ok_and(|it| it.is_empty())
    };
    if !asked.optional(id)?.is_none_or(is_empty) {
        bail!(Unsupported, "Basalt does not support visibility labels");
    }
    Ok(())
}
