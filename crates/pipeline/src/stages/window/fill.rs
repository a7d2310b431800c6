//! `$fill`: a `$setWindowFields` for the outputs with a method, and an `$addFields` for those with a value.

use pulkdb_expression::parse_field_path;
use pulkdb_value::{
    Document, DocumentBuilder, Result, Str, Type, Value, arguments, array, bail, doc, ensure,
};

use crate::stages::expect_spec;
use crate::{ParseContext, Stage};

arguments! {
    struct Options {
        sort_by: Option<Document>,
        partition_by: Option<Value>,
        partition_by_fields: Option<Vec<Str>>,
        output: Document,
    }

    struct Output { method: Option<Str>, value: Option<Value> }
}

pub(super) fn parse(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let options: Options = arguments::parse(expect_spec("The $fill", argument)?, "$fill")?;
    let partition_by =
        match (options.partition_by.filter(|value| !value.is_nullish()), options.partition_by_fields) {
            (Some(_), Some(_)) => bail!(
                6050204,
                "Maximum one of 'partitionBy' and 'partitionByFields can be specified in '$fill'"
            ),
            (Some(value @ (Value::Document(_) | Value::String(_))), None) => value,
            (Some(other), None) => {
                return Err(arguments::wrong_type(
                    "$fill.partitionBy",
                    other,
                    &[Type::Document, Type::String],
                ));
            }
            (None, Some(fields)) => {
                let part = |(at, field): (usize, &Str)| {
                    Ok((format!("field{at}"), format!("${}", parse_field_path(field)?)))
                };
                fields.iter().enumerate().map(part).collect::<Result<Document>>()?.into()
            }
            (None, None) => Value::Missing,
        };
    ensure!(
        !options.output.is_empty(),
        6050203,
        "The output field in '$fill' must contain an object with at least one element"
    );
    let (mut methods, mut values) = (DocumentBuilder::new(), DocumentBuilder::new());
    for (name, spec) in options.output.iter() {
        let Value::Document(spec) = spec else {
            bail!(6050200, "Each fill output specification must be an object with exactly one field")
        };
        let (Output { method, value }, field) = (arguments::parse(&spec, "$fill")?, format!("${name}"));
        match (method.as_deref(), value) {
            (Some(_), Some(_)) => bail!(
                6050201,
                "Each fill output specification must have exactly one of 'method' or 'value' fields, not both"
            ),
            (Some("locf"), None) => _ = methods.push(name, doc! { "$locf": field }),
            (Some("linear"), None) => _ = methods.push(name, doc! { "$linearFill": field }),
            (Some(_), None) => bail!(6050202, "Method must be either locf or linear"),
            (None, Some(value)) => _ = values.push(name, doc! { "$ifNull": array![field, value] }),
            (None, None) => {}
        }
    }
    let mut stages = Vec::new();
    if !methods.is_empty() {
        let window =
            doc! { "partitionBy": partition_by, "sortBy": options.sort_by, "output": methods.finish() };
        stages.extend(context.parse_stage("$setWindowFields", window)?);
    }
    if !values.is_empty() {
        stages.extend(context.parse_stage("$addFields", values.finish())?);
    }
    Ok(stages)
}
