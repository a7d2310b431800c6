//! Reads an update's operators into a tree of paths.

use pulkdb_expression::Environment;
use pulkdb_value::{Code, Document, Result, Value, bail, ensure, error};

use super::array_filters::ArrayFilters;
use super::modifier::{Modifier, Operand, ParseModifier, UPDATE_OPERATORS};
use super::rename;
use super::tree::{Fields, Step, Target};

const MAX_PATH_PARTS: usize = 255;

pub(super) struct Operators {
    pub root: Target,
    pub array_filters: ArrayFilters,
    /// Whether some path has a `$`.
    pub is_positional: bool,
}

impl Operators {
    pub fn parse(update: &Document, array_filters: ArrayFilters, environment: &Environment) -> Result<Self> {
        let mut unused = vec![true; array_filters.identifiers().len()];
        let mut parsed =
            Self { root: Target::Fields(Fields::default()), array_filters, is_positional: false };
        for (operator, operands) in update.iter() {
            let parse = find_operator(operator)?;
            let Value::Document(operands) = operands else {
                bail!(
                    Code::FailedToParse,
                    "Modifiers operate on fields but we found type {} instead. \
                     For example: {{$mod: {{<field>: ...}}}} not {{{operator}: {operands}}}",
                    operands.kind()
                );
            };
            for (source, value) in operands.iter() {
                let mut path = source;
                if operator == "$rename" {
                    parsed.check_path(source, &mut unused)?;
                    parsed.add(source, Modifier::Unset)?;
                    path = rename::destination(source, &value)?;
                }
                parsed.check_path(path, &mut unused)?;
                parsed.add(path, parse(Operand { path: source, value: value.clone(), environment })?)?;
            }
        }
        if let Some((identifier, _)) =
            parsed.array_filters.identifiers().zip(unused).find(|(_, unused)| *unused)
        {
            bail!(
                Code::FailedToParse,
                "The array filter for identifier '{identifier}' was not used in the update {update}"
            );
        }
        Ok(parsed)
    }

    /// Also notes the `$` and the array filters that the path uses.
    fn check_path(&mut self, path: &str, unused: &mut [bool]) -> Result<()> {
        ensure!(
            path.split('.').count() <= MAX_PATH_PARTS,
            10396001,
            "Field paths cannot contain more than {MAX_PATH_PARTS} '.'"
        );
        ensure!(!path.is_empty(), Code::EmptyFieldName, "An empty update path is not valid.");
        ensure!(
            path.split('.').all(|part| !part.is_empty()),
            Code::EmptyFieldName,
            "The update path '{path}' contains an empty field name, which is not allowed."
        );
        ensure!(
            path.split('.').filter(|part| *part == "$").count() <= 1,
            Code::BadValue,
            "Too many positional (i.e. '$') elements found in path '{path}'"
        );
        for (at, step) in path.split('.').map(Step::parse).enumerate() {
            let what = match step {
                Step::Field(_) => continue,
                Step::Positional => "positional (i.e. '$')",
                Step::Elements(_) => "array filter identifier (i.e. '$[<id>]')",
            };
            ensure!(
                at > 0,
                Code::BadValue,
                "Cannot have {what} element in the first position in path '{path}'"
            );
            match step {
                Step::Elements("") => {}
                Step::Elements(identifier) => match self.array_filters.position(identifier) {
                    Some(at) => unused[at] = false,
                    None => bail!(
                        Code::BadValue,
                        "No array filter found for identifier '{identifier}' in path '{path}'"
                    ),
                },
                _ => self.is_positional = true,
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &str, modifier: Modifier) -> Result<()> {
        self.root.merge(Target::branch(path.split('.').map(Step::parse), modifier)).map_err(|at| {
            error!(
                Code::ConflictingUpdateOperators,
                "Updating the path '{path}' would create a conflict at '{at}'"
            )
        })
    }
}

fn find_operator(name: &str) -> Result<ParseModifier> {
    match UPDATE_OPERATORS.iter().find(|(known, _)| *known == name) {
        Some((_, parse)) => Ok(*parse),
        None if name == "$v" => {
            bail!(Code::FailedToParse, "The $v update field is only recognized internally")
        }
        None => bail!(
            Code::FailedToParse,
            "Unknown modifier: {name}. Expected a valid update modifier or pipeline-style update specified as an array"
        ),
    }
}
