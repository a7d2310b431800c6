//! `$changeStream` and `$changeStreamSplitLargeEvent`.

use std::collections::VecDeque;
use std::sync::Arc;

use pulkdb_engine::{Bookmark, ChangeStream, Image, Scope, StreamOptions, Token, Txn};
use pulkdb_pipeline::{
    Cursor, Flow, Operation, ParseContext, Progress, Run, Sink, Stage, StageKind, Trait, cursors,
};
use pulkdb_storage::Position;
use pulkdb_value::arguments::{Switch, bad_enumeration, wrong_type};
use pulkdb_value::display::Computed;
use pulkdb_value::{
    Code, Document, DocumentBuilder, MAX_DOCUMENT_SIZE, Meta, Result, Row, Str, Type, Value, arguments, bail,
    doc, ensure,
};

use super::Host;

const STREAM: &str = "$changeStream";
const SPLIT: &str = "$changeStreamSplitLargeEvent";

pub const STAGES: &[StageKind] = &[
    StageKind::new(
        STREAM,
        change_stream,
        &[Trait::Generates, Trait::Collectionless, Trait::ChangeStream, Trait::NotInTransaction],
    ),
    StageKind::new(SPLIT, split_large_event, &[Trait::InChangeStream, Trait::NotInFacet]),
];

arguments! {
    struct Arguments {
        resume_after: Option<Document>,
        start_after: Option<Document>,
        start_at_operation_time: Option<Value>,
        full_document: Str = "default".into(),
        full_document_before_change: Str = "off".into(),
        all_changes_for_cluster: Switch,
        show_expanded_events: Option<Switch>,
        show_system_events: Option<Switch>,
        _show_migration_events: Switch,
    }
}

impl Arguments {
    fn start(&self) -> Result<Option<Token>> {
        let resume = self.resume_after.as_ref().map(Token::parse).transpose()?;
        let after = self.start_after.as_ref().map(Token::parse).transpose()?;
        let time = match &self.start_at_operation_time {
            Some(Value::Timestamp(time)) => Some(Token::Before(Position(*time))),
            Some(other) if !other.is_nullish() => {
                return Err(wrong_type("$changeStream.startAtOperationTime", other, &[Type::Timestamp]));
            }
            _ => None,
        };
        ensure!(
            resume.and(after).is_none(),
            50865,
            "Do not specify both 'resumeAfter' and 'startAfter' in a $changeStream stage"
        );
        ensure!(
            resume.or(after).and(time).is_none(),
            40674,
            "Only one type of resume option is allowed, but multiple were found"
        );
        ensure!(
            !matches!(resume, Some(Token::Invalidate(_))),
            Code::InvalidResumeToken,
            "Attempting to resume a change stream using 'resumeAfter' is not allowed from an invalidate notification"
        );
        Ok(resume.or(after).or(time))
    }
}

fn image(field: &str, mode: &str) -> Result<Image> {
    Ok(match (field, mode) {
        ("fullDocument", "default") | ("fullDocumentBeforeChange", "off") => Image::Off,
        ("fullDocument", "updateLookup") => Image::Lookup,
        (_, "whenAvailable") => Image::WhenAvailable,
        (_, "required") => Image::Required,
        _ => return Err(bad_enumeration(format_args!("{STREAM}.{field}"), mode)),
    })
}

fn scope(context: &ParseContext, whole_server: bool) -> Result<Scope> {
    let (namespace, database) = (&context.namespace, context.namespace.database());
    if whole_server {
        ensure!(
            database == "admin" && context.is_collectionless(),
            Code::InvalidOptions,
            "A $changeStream with 'allChangesForCluster:true' may only be opened on the 'admin' database, and with no \
             collection name; found {namespace}"
        );
        return Ok(Scope::Server);
    }
    ensure!(
        !matches!(database, "admin" | "config" | "local"),
        Code::InvalidNamespace,
        "$changeStream may not be opened on the internal {database} database"
    );
    ensure!(
        !namespace.is_system(),
        Code::InvalidNamespace,
        "$changeStream may not be opened on the internal {namespace} collection"
    );
    Ok(if context.is_collectionless() {
        Scope::Database(database.into())
    } else {
        Scope::Collection(namespace.clone())
    })
}

fn change_stream(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    let Value::Document(spec) = argument else {
        bail!(6188500, "$changeStream must take a nested object but found: $changeStream: {argument}")
    };
    let arguments: Arguments = arguments::parse(spec, STREAM)?;
    for (name, given) in [
        ("showExpandedEvents", arguments.show_expanded_events),
        ("showSystemEvents", arguments.show_system_events),
    ] {
        ensure!(
            given.is_none() || !context.api_strict,
            Code::APIStrictError,
            "The '{name}' parameter to $changeStream is not supported in API Version 1"
        );
    }
    let options = StreamOptions {
        after: image("fullDocument", &arguments.full_document)?,
        before: image("fullDocumentBeforeChange", &arguments.full_document_before_change)?,
        start: arguments.start()?,
        scope: scope(context, arguments.all_changes_for_cluster.0)?,
        expanded: arguments.show_expanded_events.is_some_and(|on| on.0),
        system_events: arguments.show_system_events.is_some_and(|on| on.0),
    };
    let host = Host::of(context)?;
    Stage::generator(STREAM, argument, move |run| {
        let txn = Txn::of(run)?;
        if let Scope::Collection(namespace) = &options.scope {
            txn.collection(namespace)?.map(|collection| collection.refuse_view()).transpose()?;
        }
        Ok(Box::new(ChangeStream::open(txn, options.clone(), host.bookmark.clone())?))
    })
}

/// Fails the stream if the pipeline has changed an event's `_id`, which is what resumes it.
pub fn guard_tokens(events: Box<dyn Cursor>) -> Box<dyn Cursor> {
    cursors::map(events, |event, _| {
        let (token, found) = (event.meta(Meta::SortKey), event.document.get("_id"));
        if token == found {
            return Ok(Some(event));
        }
        Err(pulkdb_value::error!(
            Code::ChangeStreamFatalError,
            "Encountered an event whose _id field, which contains the resume token, was modified by the pipeline. Modifying \
             the _id field of an event makes it impossible to resume the stream from that point. Only transformations that \
             retain the unmodified _id field are allowed. Expected: {} but found: {}",
            Computed(doc! { "_id": token }),
            Computed(doc! { "_id": found })
        )
        .with_label("NonResumableChangeStreamError"))
    })
}

fn split_large_event(argument: &Value, context: &ParseContext) -> Result<Vec<Stage>> {
    ensure!(
        argument.as_document().is_some_and(Document::is_empty),
        7182800,
        "{SPLIT} spec should be an empty object"
    );
    Stage::only(SPLIT, Split(Host::of(context)?.bookmark.clone()))
}

struct Split(Bookmark);

impl Operation for Split {
    fn open(self: Arc<Self>, input: Box<dyn Cursor>, _: Run) -> Result<Box<dyn Cursor>> {
        let start = self.0.get();
        ensure!(
            start != Bookmark::default().get(),
            Code::IllegalOperation,
            "{SPLIT} can only be used in a $changeStream pipeline"
        );
        Ok(Box::new(Fragments { input, bookmark: self.0.clone(), start, pending: VecDeque::new() }))
    }

    fn explain(&self) -> Value {
        doc! {}.into()
    }
}

struct Fragments {
    input: Box<dyn Cursor>,
    bookmark: Bookmark,
    /// A stream that resumes inside an event leaves out the fragments up to this one.
    start: Token,
    pending: VecDeque<(Token, Row)>,
}

impl Fragments {
    fn split(&mut self, event: &Document) {
        const ROOM: usize = MAX_DOCUMENT_SIZE - 1024;
        let mut parts = vec![DocumentBuilder::new()];
        for field in event.elements().filter(|field| !field.is_named("_id")) {
            if parts.last().is_some_and(|part| !part.is_empty() && part.size() + field.value().size() > ROOM)
            {
                parts.push(DocumentBuilder::new());
            }
            parts.last_mut().map(|part| part.push_element(field));
        }
        let (at, count) = (self.bookmark.get().position(), parts.len());
        for (number, part) in (1..=u8::MAX).zip(parts) {
            let token = Token::Fragment(at, number);
            let mut fragment = DocumentBuilder::new();
            fragment.push("_id", token.to_document());
            fragment
                .push("splitEvent", doc! { "fragment": i32::from(number), "of": Value::count(count) })
                .append(&part.finish());
            let mut row = Row::from(fragment.finish());
            row.set_meta(Meta::SortKey, token.to_document().into());
            if !matches!(self.start, Token::Fragment(event, seen) if event == at && number <= seen) {
                self.pending.push_back((token, row));
            }
        }
    }
}

impl Cursor for Fragments {
    fn pull(&mut self, run: Run, sink: Sink) -> Result<Progress> {
        loop {
            while let Some((token, fragment)) = self.pending.pop_front() {
                self.bookmark.set(token);
                if sink(fragment)? == Flow::Stop {
                    return Ok(Progress::Paused);
                }
            }
            let mut large = None;
            let progress = self.input.pull(run, &mut |event| {
                if event.document.size() <= MAX_DOCUMENT_SIZE {
                    return sink(event);
                }
                large = Some(event.document);
                Ok(Flow::Stop)
            })?;
            match large {
                Some(event) => self.split(&event),
                None => return Ok(progress),
            }
        }
    }
}
