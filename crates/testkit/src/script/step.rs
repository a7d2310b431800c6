//! One step of a script: its directives, and the command that its short form stands for.

use pulkdb_value::{Document, Value, array, doc};

use crate::Result;
use crate::notation::Reader;

/// The collection that `apply` works in.
pub const SCRATCH: &str = "apply";

#[derive(Default)]
pub struct Step {
    pub command: Document,
    pub form: Form,
    pub database: Option<String>,
    pub session: Option<(String, SessionUse)>,
    pub leaves_cursor_open: bool,
    pub unordered: bool,
    pub code_only: bool,
    pub digits: Option<usize>,
    pub unordered_paths: Vec<String>,
    pub masked: Vec<String>,
    pub kept: Vec<String>,
    pub dropped: Vec<String>,
    /// Variables' names, each with the path of its value.
    pub saved: Vec<(String, String)>,
}

/// The forms whose answer is not simply the reply.
#[derive(Default, PartialEq)]
pub enum Form {
    #[default]
    Command,
    Insert,
    Eval,
    /// With the document to update.
    Apply(Document),
}

#[derive(Clone, Copy, PartialEq)]
pub enum SessionUse {
    Plain,
    InTransaction,
    EndTransaction,
}

impl Step {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut step, mut reader) = (Self::default(), Reader::new(text));
        while reader.take("@") {
            step.read_directive(&mut reader)?;
        }
        step.command = step.read_command(&mut reader)?;
        reader.end()?;
        Ok(step)
    }

    fn read_directive(&mut self, reader: &mut Reader) -> Result<()> {
        let name = reader.name()?;
        let argument =
            |reader: &mut Reader| Ok(reader.take_while(|next| !matches!(next, ',' | ')')).trim().to_owned());
        let arguments = if reader.take("(") { reader.list(")", argument)? } else { Vec::new() };
        match (name.as_str(), arguments.as_slice()) {
            ("unordered", []) => self.unordered = true,
            ("unordered", _) => self.unordered_paths.extend(arguments),
            ("mask", [_, ..]) => self.masked.extend(arguments),
            ("keep", [_, ..]) => self.kept.extend(arguments),
            ("drop", [_, ..]) => self.dropped.extend(arguments),
            ("code", []) => self.code_only = true,
            ("digits", [count]) => self.digits = Some(count.parse()?),
            ("batch", []) => self.leaves_cursor_open = true,
            ("save", [variable, path]) => self.saved.push((variable.clone(), path.clone())),
            ("db", [database]) => self.database = Some(database.clone()),
            ("session", [session]) => self.session = Some((session.clone(), SessionUse::Plain)),
            ("txn", [session]) => self.session = Some((session.clone(), SessionUse::InTransaction)),
            _ => {
                return Err(
                    format!("there is no directive @{name} with {} arguments", arguments.len()).into()
                );
            }
        }
        Ok(())
    }

    fn read_command(&mut self, reader: &mut Reader) -> Result<Document> {
        if reader.rest().starts_with('{') {
            let command = reader.document()?;
            self.leaves_cursor_open |= command.contains("getMore");
            return Ok(command);
        }
        let verb = reader.name()?;
        let command = match verb.as_str() {
            "insert" => {
                self.form = Form::Insert;
                doc! { "insert": reader.name()?, "documents": read_documents(reader)? }
            }
            "find" => doc! { "find": reader.name()?, "filter": optional_document(reader)? },
            "aggregate" => {
                let name = reader.name()?;
                aggregate(if name == "1" { Value::Int(1) } else { name.into() }, reader.value()?)
            }
            "update" => {
                let name = reader.name()?;
                let statement = with_options(doc! { "q": reader.document()?, "u": reader.value()? }, reader)?;
                doc! { "update": name, "updates": array![statement] }
            }
            "eval" => {
                self.form = Form::Eval;
                let evaluate = doc! { "$replaceWith": doc! { "value": reader.value()? } };
                let input = if reader.take("on") {
                    reader.document()?
                } else {
                    doc! {}
                };
                aggregate(
                    Value::Int(1),
                    array![doc! { "$documents": doc! { "$literal": array![input] } }, evaluate].into(),
                )
            }
            "apply" => {
                let update = reader.value()?;
                reader.expect("on")?;
                self.form = Form::Apply(reader.document()?);
                doc! { "findAndModify": SCRATCH, "update": update, "new": true }
            }
            "commit" | "abort" => {
                self.database = Some("admin".into());
                self.session = Some((reader.name()?, SessionUse::EndTransaction));
                Document::from_iter([(format!("{verb}Transaction"), 1)])
            }
            _ => return Err(format!("there is no step `{verb}`").into()),
        };
        with_options(command, reader)
    }
}

fn aggregate(target: Value, pipeline: Value) -> Document {
    doc! { "aggregate": target, "pipeline": pipeline, "cursor": doc! {} }
}

/// An array, or documents one after another.
fn read_documents(reader: &mut Reader) -> Result<Value> {
    if reader.rest().starts_with('[') {
        return reader.value();
    }
    let mut documents = Vec::new();
    while let Some(document) = optional_document(reader)? {
        documents.push(document);
        reader.take(",");
    }
    Ok(Value::Array(documents.into_iter().collect()))
}

fn optional_document(reader: &mut Reader) -> Result<Option<Document>> {
    reader.rest().starts_with('{').then(|| reader.document()).transpose()
}

fn with_options(command: Document, reader: &mut Reader) -> Result<Document> {
    let options = optional_document(reader)?.unwrap_or_default();
    Ok(options.iter().fold(command, |command, (name, value)| command.with(name, value)))
}
