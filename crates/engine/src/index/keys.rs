//! The key values that a document gives an ordered index.
//!
//! Fields that run through the same array advance through it together: `{a: [{x: 1, y: 2}, {x: 3}]}`
//! gives the index on `(a.x, a.y)` the keys `(1, 2)` and `(3, missing)`.

use pulkdb_value::{ArrayRef, Code, Context, Document, Path, Result, ValueRef, bail, ensure};
use smallvec::SmallVec;

use super::{ArrayDepths, Field};

/// How far one field has got: the value reached after so many parts of its path.
#[derive(Clone, Copy)]
struct Step<'a> {
    value: ValueRef<'a>,
    depth: usize,
    /// The value is final, even if it is an array.
    settled: bool,
}

type Steps<'a> = SmallVec<Step<'a>, 4>;

/// Calls `emit` with each combination of values, and notes in `arrays` where arrays were met.
pub(super) fn visit<'a>(
    fields: &[Field],
    document: &'a Document,
    arrays: &mut [ArrayDepths],
    emit: &mut dyn FnMut(&[ValueRef<'a>]) -> Result<()>,
) -> Result<()> {
    let start = Step { value: ValueRef::Document(document.as_ref()), depth: 0, settled: false };
    expand(fields, SmallVec::from_elem(start, fields.len()), arrays, emit)
}

fn expand<'a>(
    fields: &[Field],
    mut steps: Steps<'a>,
    arrays: &mut [ArrayDepths],
    emit: &mut dyn FnMut(&[ValueRef<'a>]) -> Result<()>,
) -> Result<()> {
    let mut shared: Option<(ArrayRef, &str)> = None;
    for (at, (step, field)) in steps.iter_mut().zip(fields).enumerate() {
        let mut note = |depth| arrays.get_mut(at).into_iter().for_each(|seen| seen.insert(depth));
        let Some(array) = advance(step, &field.path, &mut note)? else { continue };
        let name = field.path.part(step.depth - 1);
        if let Some((other, other_name)) = shared {
            let same = std::ptr::eq(other.as_document().as_bytes(), array.as_document().as_bytes());
            ensure!(
                same,
                Code::CannotIndexParallelArrays,
                "cannot index parallel arrays [{name}] [{other_name}]"
            );
        }
        shared = Some((array, name));
    }
    let Some((array, _)) = shared else {
        return emit(&steps.iter().map(|step| step.value).collect::<SmallVec<_, 4>>());
    };
    // An empty array is indexed as undefined.
    for element in array.iter().chain(array.is_empty().then_some(ValueRef::Undefined)) {
        Context::check_current()?;
        let mut inner = steps.clone();
        for (step, field) in inner.iter_mut().zip(fields).filter(|(step, _)| !step.settled) {
            let ended = step.depth == field.path.depth();
            step.settled = ended || element.as_document().is_none();
            step.value = if step.settled && !ended { ValueRef::Missing } else { element };
        }
        expand(fields, inner, arrays, emit)?;
    }
    Ok(())
}

/// Follows the path until the field is settled, or stands at an array to go through, which it returns.
fn advance<'a>(
    step: &mut Step<'a>,
    path: &Path,
    note: &mut dyn FnMut(usize),
) -> Result<Option<ArrayRef<'a>>> {
    while !step.settled {
        let part = (step.depth < path.depth()).then(|| path.part(step.depth));
        step.value = match (step.value, part) {
            (ValueRef::Array(array), _) => {
                note(step.depth);
                match part.map(|part| element_at(array, part)).transpose()? {
                    Some(element) if !element.is_missing() => element,
                    _ => return Ok(Some(array)),
                }
            }
            (ValueRef::Document(fields), Some(part)) => fields.get(part),
            (_, Some(_)) => ValueRef::Missing,
            (_, None) => break,
        };
        step.depth += 1;
    }
    step.settled = true;
    Ok(None)
}

/// The element that a numeric part names, or missing.
fn element_at<'a>(array: ArrayRef<'a>, part: &str) -> Result<ValueRef<'a>> {
    let element = Path::position(part).map_or(ValueRef::Missing, |position| array.get(position));
    if !element.is_missing()
        && array.iter().filter_map(ValueRef::as_document).any(|inner| !inner.get(part).is_missing())
    {
        bail!(
            16746,
            "Ambiguous field name found in array (do not use numeric field names in embedded elements in an array), \
             field: '{part}' for array: {}",
            array.as_document()
        );
    }
    Ok(element)
}
