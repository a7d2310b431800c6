//! Says which rules of a schema a value breaks, in the shape of mongod's `errInfo`.

use pulkdb_value::{
    Array, ArrayBuilder, ArrayRef, Document, DocumentBuilder, DocumentRef, Path, Result, Type, Value,
    ValueRef, doc,
};

use super::{
    Additional, Check, Dependency, Rule, Schema, accepting, count, encrypted_type, first_duplicate,
    first_refused, has, with_property,
};
use crate::filter::{Comparison, TypeSet};
use crate::validator::{ALWAYS_FALSE, Explainer};

impl Schema {
    /// Adds the schema's own `title` and `description`.
    pub(crate) fn annotate<'a>(&self, out: &'a mut DocumentBuilder) -> &'a mut DocumentBuilder {
        out.push("title", self.source.get_ref("title"))
            .push("description", self.source.get_ref("description"))
    }

    fn types(&self) -> Option<TypeSet> {
        self.rules
            .last()
            .and_then(|rule| if let Check::Type(types) = rule.check { Some(types) } else { None })
    }

    /// mongod drops the rules for other types from a schema that allows only one.
    fn reports(&self, rule: &Rule, value: ValueRef) -> bool {
        let is_general = matches!(
            rule.check,
            Check::Type(_)
                | Check::Enum(_)
                | Check::AllOf(_)
                | Check::AnyOf(_)
                | Check::OneOf(_)
                | Check::Not(_)
                | Check::Dependencies(_)
        );
        let is_only_other = |types: TypeSet| {
            (types == TypeSet::NUMBERS || types.types().count() == 1)
                && types.types().all(|kind| kind.rank() != value.kind().rank())
        };
        is_general || !self.types().is_some_and(is_only_other)
    }
}

impl Explainer<'_> {
    /// Why `schema` refuses the whole document.
    pub(crate) fn schema(&self, schema: &Schema) -> Result<Document> {
        let mut out = DocumentBuilder::new();
        match self.broken_rules(schema, ValueRef::Document(self.document.as_ref()))? {
            Value::Document(impossible) => return Ok(impossible),
            rules => schema
                .annotate(out.push("operatorName", "$jsonSchema"))
                .push("schemaRulesNotSatisfied", rules),
        };
        Ok(out.finish())
    }

    fn is_whole_document(&self, value: ValueRef) -> bool {
        value.as_document().is_some_and(|fields| std::ptr::eq(fields.as_bytes(), self.document.as_bytes()))
    }

    /// An array, or one document for a schema that no stored document could satisfy.
    fn broken_rules(&self, schema: &Schema, value: ValueRef) -> Result<Value> {
        if self.is_whole_document(value)
            && schema.types().is_some_and(|types| !types.contains(Type::Document))
        {
            let specified = doc! { "$jsonSchema": self.quote(&schema.source) };
            return Ok(
                doc! { "operatorName": "$jsonSchema", "specifiedAs": specified, "reason": ALWAYS_FALSE }
                    .into(),
            );
        }
        let mut broken = ArrayBuilder::new();
        for rule in schema.rules.iter().filter(|rule| schema.reports(rule, value)) {
            if !rule.check.accepts(value, self.cx)? {
                broken.push_document(|out| {
                    self.rule(schema, rule, value, out.push("operatorName", rule.keyword))
                })?;
            }
        }
        Ok(broken.finish().into())
    }

    fn rule(&self, schema: &Schema, rule: &Rule, value: ValueRef, out: &mut DocumentBuilder) -> Result<()> {
        let exclusive = match rule.check {
            Check::Bound(Comparison::Lt, _) => Some("exclusiveMaximum"),
            Check::Bound(Comparison::Gt, _) => Some("exclusiveMinimum"),
            _ => None,
        };
        let specified = || {
            let keywords = [rule.keyword].into_iter().chain(exclusive);
            keywords
                .map(|keyword| (keyword, self.quote(schema.source.get_ref(keyword))))
                .collect::<Document>()
        };
        let refused = |reason: &str| doc! { "specifiedAs": specified(), "reason": reason, "consideredValue": self.quote(value) };
        let details = match (&rule.check, value) {
            (Check::Type(_), _) => refused("type did not match").with("consideredType", value.kind().name()),
            (Check::Enum(values), _)
                if self.is_whole_document(value)
                    && values.values().iter().all(|it| it.as_document().is_none()) =>
            {
                doc! { "specifiedAs": specified(), "reason": ALWAYS_FALSE }
            }
            (Check::Enum(_), _) => refused("value was not found in enum"),
            (Check::Bound(..), _) => refused("comparison failed"),
            (Check::MultipleOf(_), _) => refused("considered value is not a multiple of the specified value"),
            (Check::Pattern(_), _) => refused("regular expression did not match"),
            (Check::Count(Type::String, ..), _) => refused("specified string length was not satisfied"),
            (Check::Count(Type::Array, ..), _) => refused("array did not match specified length")
                .with("numberOfItems", Value::count(count(value))),
            (Check::Count(..), _) => doc! {
                "specifiedAs": specified(),
                "reason": "specified number of properties was not satisfied",
                "numberOfProperties": Value::count(count(value)),
            },
            (Check::UniqueItems, ValueRef::Array(items)) => {
                refused("found a duplicate item").with("duplicatedValue", self.quote(first_duplicate(items)))
            }
            (Check::Encrypted(_), _) if encrypted_type(value).is_some() => {
                doc! { "reason": "encrypted value has wrong type" }
            }
            (Check::Encrypted(_), _) => doc! { "reason": "value was not encrypted" },
            (Check::Not(_), _) => doc! { "reason": "child expression matched" },
            (Check::AllOf(schemas) | Check::AnyOf(schemas) | Check::OneOf(schemas), _) => {
                self.alternatives(rule, schemas, value)?
            }
            (Check::ItemsFrom(start, None), ValueRef::Array(items)) => doc! {
                "specifiedAs": specified(),
                "reason": "found additional items",
                "additionalItems": self.quote(items.iter().skip(*start).collect::<Array>()),
            },
            (Check::ItemsFrom(start, Some(each)), ValueRef::Array(items)) => {
                self.first_item(rule, *start, each, items)?
            }
            (Check::ItemsInOrder(schemas), ValueRef::Array(items)) => {
                doc! { "details": self.items(schemas, items)? }
            }
            (check, ValueRef::Document(fields)) => self.fields(check, fields, &specified)?,
            _ => Document::new(),
        };
        out.append(&details);
        Ok(())
    }

    fn fields(
        &self,
        check: &Check,
        fields: DocumentRef,
        specified: &dyn Fn() -> Document,
    ) -> Result<Document> {
        let mut list = ArrayBuilder::new();
        Ok(match check {
            Check::Required(paths) => {
                doc! { "specifiedAs": specified(), "missingProperties": self.missing(paths, fields)? }
            }
            Check::AdditionalProperties(additional) => self.additional(additional, fields, specified)?,
            Check::Properties(properties) => {
                for (path, schema) in properties {
                    with_property(fields, path, self.cx, |value| {
                        if !value.is_missing() && !schema.accepts(value, self.cx)? {
                            list.push(self.entry(
                                doc! { "propertyName": path.as_str() },
                                schema,
                                doc! {},
                                value,
                            )?);
                        }
                        Ok(())
                    })?;
                }
                doc! { "propertiesNotSatisfied": list.finish() }
            }
            Check::PatternProperties(patterns) => {
                for (pattern, schema) in patterns {
                    if let Some(field) = first_refused(fields, pattern, schema, self.cx)? {
                        let matched = doc! { "regexMatched": pattern.source().pattern() };
                        list.push(self.entry(
                            doc! { "propertyName": self.quote(field.name()) },
                            schema,
                            matched,
                            field.value(),
                        )?);
                    }
                }
                doc! { "details": list.finish() }
            }
            Check::Dependencies(dependencies) => {
                for (path, dependency) in dependencies {
                    if has(fields, path, self.cx)? {
                        list.extend(self.dependency(path, dependency, fields)?);
                    }
                }
                doc! { "failingDependencies": list.finish() }
            }
            _ => Document::new(),
        })
    }

    /// The rules of `schema` that `value` breaks, with its annotations between two sets of fields.
    fn entry(&self, before: Document, schema: &Schema, after: Document, value: ValueRef) -> Result<Document> {
        let (mut out, details) = (DocumentBuilder::new(), self.broken_rules(schema, value)?);
        out.append(&before);
        if details.as_array().is_some() {
            schema.annotate(&mut out);
        }
        out.append(&after).push("details", details);
        Ok(out.finish())
    }

    fn alternatives(&self, rule: &Rule, schemas: &[Schema], value: ValueRef) -> Result<Document> {
        let accepted = accepting(schemas, value, self.cx)?;
        if matches!(rule.check, Check::OneOf(_)) && !accepted.is_empty() {
            let indexes = accepted.iter().collect::<Array>();
            return Ok(
                doc! { "reason": "more than one subschema matched", "matchingSchemaIndexes": indexes },
            );
        }
        let refusing = (0..).zip(schemas).filter(|(index, _)| accepted.binary_search(index).is_err());
        let entries =
            refusing.map(|(index, schema)| self.entry(doc! { "index": index }, schema, doc! {}, value));
        Ok(doc! { "schemasNotSatisfied": entries.collect::<Result<Array>>()? })
    }

    fn first_item(&self, rule: &Rule, start: usize, schema: &Schema, items: ArrayRef) -> Result<Document> {
        let item = if rule.keyword == "items" { "item" } else { "additional item" };
        for (index, value) in items.iter().enumerate().skip(start) {
            if !schema.accepts(value, self.cx)? {
                let reason = format!("At least one {item} did not match the sub-schema");
                return self.entry(
                    doc! {},
                    schema,
                    doc! { "reason": reason, "itemIndex": Value::count(index) },
                    value,
                );
            }
        }
        Ok(Document::new())
    }

    fn items(&self, schemas: &[Schema], items: ArrayRef) -> Result<Array> {
        let mut list = ArrayBuilder::new();
        for (index, (schema, item)) in (0_i64..).zip(schemas.iter().zip(items.iter())) {
            if !schema.accepts(item, self.cx)? {
                list.push(doc! { "itemIndex": index, "details": self.broken_rules(schema, item)? });
            }
        }
        Ok(list.finish())
    }

    fn missing(&self, paths: &[Path], fields: DocumentRef) -> Result<Array> {
        let name =
            |path: &Path| has(fields, path, self.cx).map(|has| (!has).then(|| path.to_string())).transpose();
        paths.iter().filter_map(name).collect()
    }

    fn additional(
        &self,
        additional: &Additional,
        fields: DocumentRef,
        specified: &dyn Fn() -> Document,
    ) -> Result<Document> {
        let mut names = ArrayBuilder::new();
        for (name, value) in fields.iter() {
            match &additional.schema {
                _ if !additional.includes(name)? => {}
                None => _ = names.push(name),
                Some(schema) if schema.accepts(value, self.cx)? => {}
                Some(schema) => {
                    let reason = "at least one additional property did not match the subschema";
                    return self.entry(
                        doc! {},
                        schema,
                        doc! { "reason": reason, "failingProperty": name },
                        value,
                    );
                }
            }
        }
        Ok(doc! { "specifiedAs": specified(), "additionalProperties": self.quote(names.finish()) })
    }

    /// `None` if the dependency is met.
    fn dependency(
        &self,
        path: &Path,
        dependency: &Dependency,
        fields: DocumentRef,
    ) -> Result<Option<Document>> {
        let (name, value) = (path.as_str(), ValueRef::Document(fields));
        Ok(match dependency {
            Dependency::Properties(paths) => Some(self.missing(paths, fields)?)
                .filter(|missing| !missing.is_empty())
                .map(|missing| doc! { "conditionalProperty": name, "missingProperties": missing }),
            Dependency::Schema(schema) if schema.accepts(value, self.cx)? => None,
            Dependency::Schema(schema) => {
                Some(doc! { "conditionalProperty": name, "details": self.broken_rules(schema, value)? })
            }
        })
    }
}
