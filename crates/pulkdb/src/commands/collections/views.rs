//! Checking a view's definition, alone and among the other views of its database.

use std::collections::BTreeMap;

use pulkdb_engine::{Collection, Txn};

use pulkdb_pipeline::{ParseContext, Pipeline, Trait};
use pulkdb_value::{Code, Context, MAX_DOCUMENT_SIZE, Namespace, Result, bail, ensure};

use crate::dispatch::Operation;
use crate::stages::{self, Host};

const MAX_DEPTH: usize = 20;

/// A view, and the namespaces that it reads.
struct Node<'a> {
    view: &'a Collection,
    reads: Vec<Namespace>,
}

/// The longest chain of views from some view down, and the size of their pipelines.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    bytes: usize,
}

/// What the definitions of views and validators are parsed under.
pub fn parse_context(op: &Operation, namespace: &Namespace) -> Result<ParseContext> {
    let mut context = ParseContext::new(namespace.clone(), op.environment(&op.access.read()?));
    context.extensions = stages::ALL;
    context.host = Some(Host::new(op));
    Ok(context)
}

/// `view` has just been saved in `txn`.
pub fn check(txn: &Txn, view: &Collection, base: &ParseContext, cx: &Context) -> Result<()> {
    let reads = check_definition(view, base)?;
    let all = txn.collections(view.namespace.database())?;
    let mut graph = BTreeMap::new();
    for other in all.iter().filter(|other| other.is_view() && other.namespace != view.namespace) {
        cx.check()?;
        // A view that no longer parses cannot be read either, and must not keep others from being made.
        graph.insert(
            &other.namespace,
            Node { view: other, reads: check_definition(other, base).unwrap_or_default() },
        );
    }
    // An interruption must not pass for a view that no longer parses.
    cx.check_now()?;
    graph.insert(&view.namespace, Node { view, reads });

    let mut known = BTreeMap::new();
    for start in [&view.namespace].into_iter().chain(graph.keys().copied()) {
        let Extent { depth, bytes } = measure(&graph, start, &mut Vec::new(), &mut known)?;
        ensure!(
            depth <= MAX_DEPTH,
            Code::ViewDepthLimitExceeded,
            "View depth limit exceeded; maximum depth is {MAX_DEPTH}"
        );
        ensure!(
            bytes <= MAX_DOCUMENT_SIZE,
            Code::ViewPipelineMaxSizeExceeded,
            "Operation would result in a resolved view pipeline that exceeds the maximum size of {MAX_DOCUMENT_SIZE} bytes"
        );
    }
    Ok(())
}

/// Returns what the view reads.
fn check_definition(view: &Collection, base: &ParseContext) -> Result<Vec<Namespace>> {
    let (name, (source, stages)) = (
        &view.namespace,
        view.view_definition().unwrap_or_else(|| (view.namespace.clone(), Default::default())),
    );
    let is_valid = Namespace::checked(source.database(), source.collection()).is_ok()
        && !source.collection().contains('$');
    ensure!(is_valid, Code::InvalidNamespace, "invalid name for 'viewOn': {}", source.collection());
    let mut context = base.clone();
    context.namespace = source.clone();
    context.environment.collation = view.collation.clone();
    let parse = || {
        let pipeline = Pipeline::parse_definition(&stages, &context)?;
        for (at, kind) in pipeline.kinds().enumerate() {
            const CODE: Code = Code::OptionNotSupportedOnView;
            ensure!(
                !kind.has(Trait::ChangeStream),
                CODE,
                "$changeStream cannot be used in a view definition"
            );
            ensure!(
                !kind.has(Trait::Writes),
                CODE,
                "The aggregation stage {} in location {at} of the pipeline cannot be used in the view definition of {name} because it writes to disk",
                kind.name
            );
        }
        Ok(pipeline.namespaces())
    };
    let mut reads = parse().map_err(|fault: pulkdb_value::Error| match fault.code() {
        // These come from a first look at the stages' names.
        Code(40323 | 40324) => fault,
        _ => fault.context(format_args!("Invalid pipeline for view {name}")),
    })?;
    reads.push(source);
    Ok(reads)
}

/// Also finds cycles, and views that read one another under different collations.
fn measure<'a>(
    graph: &'a BTreeMap<&Namespace, Node>,
    name: &'a Namespace,
    path: &mut Vec<&'a str>,
    known: &mut BTreeMap<&'a Namespace, Extent>,
) -> Result<Extent> {
    let (Some(node), None) = (graph.get(name), known.get(name)) else {
        return Ok(known.get(name).copied().unwrap_or_default());
    };
    if let Some(start) = path.iter().position(|visited| *visited == name.as_str()) {
        // mongod names a view that reads itself three times.
        let cycle = if start + 1 == path.len() {
            [name.as_str(); 2].join(" => ")
        } else {
            path[start..].join(" => ")
        };
        bail!(Code::GraphContainsCycle, "View cycle detected: {cycle} => {name}");
    }
    path.push(name.as_str());
    let mut below = Extent::default();
    for read in &node.reads {
        let agrees = graph.get(read).is_none_or(|other| other.view.collation == node.view.collation);
        ensure!(
            agrees,
            Code::OptionNotSupportedOnView,
            "View {name} has conflicting collation with view {read}"
        );
        let extent = measure(graph, read, path, known)?;
        below = Extent { depth: below.depth.max(extent.depth), bytes: below.bytes.max(extent.bytes) };
    }
    path.pop();
    let extent =
        Extent { depth: below.depth + 1, bytes: below.bytes + node.view.options.get_ref("pipeline").size() };
    known.insert(name, extent);
    Ok(extent)
}
