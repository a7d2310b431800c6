//! Writes a projection's output in one pass, copying untouched fields as raw bytes.

use pulkdb_expression::check_nesting;
use pulkdb_value::{
    ArrayBuilder, ArrayRef, Context, Document, DocumentBuilder, DocumentRef, Path, Result, Row, Value,
    ValueRef, array, bail, error,
};
use smallvec::SmallVec;

use super::tree::{Rule, Rules};

#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub row: &'a Row,
    /// Whether fields without a rule are left out.
    pub inclusion: bool,
    /// `$slice` does not reach into an array that is directly inside another.
    pub slices: bool,
    pub cx: &'a Context,
}

impl Writer<'_> {
    /// Fields of the input keep their order, and new ones follow. An inclusion's computed fields
    /// count as new.
    pub fn document(
        self,
        rules: &Rules,
        input: Option<DocumentRef>,
        out: &mut DocumentBuilder,
    ) -> Result<()> {
        let mut seen: SmallVec<bool, 32> = SmallVec::from_elem(false, rules.list.len());
        let comes_last =
            |rule: &Rule| self.inclusion && matches!(rule, Rule::Compute(_) | Rule::ElemMatch(_));
        let mut unseen = rules.list.len();
        for element in input.into_iter().flat_map(DocumentRef::elements) {
            let Some(at) = rules.position_of(element) else {
                if !self.inclusion {
                    out.push_element(element);
                }
                continue;
            };
            let (name, rule) = &rules.list[at];
            match rule {
                _ if comes_last(rule) => {}
                Rule::Keep => _ = out.push_element(element),
                Rule::Drop => {}
                _ => self.field(name, rule, element.value(), out)?,
            }
            unseen -= usize::from(!std::mem::replace(&mut seen[at], true));
            if self.inclusion && unseen == 0 {
                break;
            }
        }
        if rules.computes {
            for ((name, rule), _) in
                rules.list.iter().zip(seen).filter(|((_, rule), seen)| !seen || comes_last(rule))
            {
                self.field(name, rule, ValueRef::Missing, out)?;
            }
        }
        Ok(())
    }

    fn field(self, name: &str, rule: &Rule, input: ValueRef, out: &mut DocumentBuilder) -> Result<()> {
        match (rule, input) {
            (Rule::Compute(expression), _) => {
                self.cx.check()?;
                let mut slot = Value::Missing;
                let value = expression.evaluate_ref(self.row, self.cx, &mut slot)?;
                check_nesting("$project", out.size(), value)?;
                out.push(name, value);
            }
            (Rule::ElemMatch(filter), _) => {
                let document = &self.row.document;
                if let Some(items) = document.get_ref(name).as_array()
                    && let Some(position) = filter.matched_position(document, self.cx)?
                {
                    out.push_array(name, |out| _ = out.push(items.get(position)));
                }
            }
            (Rule::Slice { start, limit }, ValueRef::Array(items)) if self.slices => {
                let skip = usize::try_from(*start)
                    .unwrap_or_else(|_| items.len().saturating_sub(start.unsigned_abs() as usize));
                out.push_array(name, |out| out.extend(items.iter().skip(skip).take(*limit)));
            }
            (Rule::Nested(rules), ValueRef::Array(items)) => {
                out.push_array(name, |out| self.array(rules, items, out))?
            }
            (Rule::Nested(rules), _) if rules.computes || input.as_document().is_some() => {
                out.push_document(name, |out| self.document(rules, input.as_document(), out))?
            }
            (Rule::Nested(_), _) if self.inclusion => {}
            (Rule::Drop, _) => {}
            _ => _ = out.push(name, input),
        }
        Ok(())
    }

    fn array(self, rules: &Rules, items: ArrayRef, out: &mut ArrayBuilder) -> Result<()> {
        for item in items.iter() {
            self.cx.check()?;
            check_nesting("$project", out.size(), ValueRef::Missing)?;
            match item {
                ValueRef::Array(inner) => {
                    out.push_array(|out| Self { slices: false, ..self }.array(rules, inner, out))?
                }
                _ if rules.computes || item.as_document().is_some() => {
                    out.push_document(|out| self.document(rules, item.as_document(), out))?
                }
                _ if self.inclusion => {}
                _ => _ = out.push(item),
            }
        }
        Ok(())
    }
}

/// The positional operator: narrows the first array along `path`, from its part `at`, to one element.
pub(super) fn keep_position(
    document: &Document,
    path: &Path,
    at: usize,
    position: &dyn Fn() -> Result<Option<usize>>,
) -> Result<Document> {
    let name = path.part(at);
    Ok(match document.get(name) {
        Value::Array(items) => {
            let position = position()?.ok_or_else(|| {
                error!(51246, "positional operator '.$' couldn't find a matching element in the array")
            })?;
            match items.get(position) {
                Value::Missing => bail!(51247, "positional operator '.$' element mismatch"),
                item => document.with(name, array![item]),
            }
        }
        Value::Document(inner) if at + 1 < path.depth() => {
            document.with(name, keep_position(&inner, path, at + 1, position)?)
        }
        _ => document.clone(),
    })
}
