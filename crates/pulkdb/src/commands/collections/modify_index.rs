//! The `index` option of `collMod`.

use std::sync::Arc;

use pulkdb_engine::{BUCKETS_PREFIX, Collection, Index, Txn};
use pulkdb_value::arguments::Flag;
use pulkdb_value::{
    Code, Context, Document, DocumentBuilder, Result, Str, arguments, bail, doc, ensure, equal,
};

const CODE: Code = Code::InvalidOptions;

arguments! {
    pub struct IndexChange {
        name: Option<Str>,
        key_pattern: Option<Document>,
        expire_after_seconds: Option<i64>,
        hidden: Option<Flag>,
        unique: Option<Flag>,
        prepare_unique: Option<Flag>,
        force_non_unique: Option<Flag>,
    }
}

impl IndexChange {
    pub fn makes_unique(&self) -> bool {
        self.unique.is_some_and(|unique| unique.0)
    }

    /// Changes the index in `collection`, and returns the reply. A unique index is laid out differently, so
    /// a change of that is returned too, as a specification to build.
    pub fn apply(
        &self,
        txn: &Txn,
        collection: &mut Collection,
        cx: &Context,
    ) -> Result<(Document, Option<Document>)> {
        self.check()?;
        let index = self.find(collection)?;
        let (mut changes, mut reply) = (DocumentBuilder::new(), DocumentBuilder::new());
        if let Some(seconds) = self.expire_after_seconds {
            let old = index.spec.get_ref("expireAfterSeconds").as_clamped_i64();
            if old.is_none() {
                ensure!(!index.is_id(), CODE, "the _id field does not support TTL indexes");
                ensure!(
                    index.pattern.len() == 1,
                    CODE,
                    "TTL indexes are single-field indexes, compound indexes do not support TTL"
                );
            }
            let spec = index.spec.with("expireAfterSeconds", seconds);
            collection
                .series
                .as_ref()
                .map_or(Ok(()), |series| series.check_index(&spec, index.partial.as_ref()))?;
            let seconds = seconds.min(i32::MAX.into());
            changes.push("expireAfterSeconds", seconds);
            reply.push("expireAfterSeconds_old", old).push("expireAfterSeconds_new", seconds);
        }
        let prepares = self.prepare_unique.filter(|new| !index.unique && new.0 != index.prepares_unique);
        ensure!(
            prepares.is_none() || !self.changes_others(),
            CODE,
            "prepareUnique cannot be combined with any other modification."
        );
        for (option, old, new) in
            [("hidden", index.hidden, self.hidden), ("prepareUnique", index.prepares_unique, prepares)]
        {
            if let Some(Flag(new)) = new.filter(|new| new.0 != old) {
                ensure!(!index.is_id(), Code::BadValue, "can't hide _id index");
                ensure!(
                    option != "hidden" || !collection.namespace.is_system(),
                    Code::BadValue,
                    "Can't hide index on system collection"
                );
                changes.push(option, new);
                reply.push(&format!("{option}_old"), old).push(&format!("{option}_new"), new);
            }
        }
        ensure!(
            prepares.is_none() || collection.series.is_none(),
            CODE,
            "Unique indexes are not supported on time-series collections"
        );
        let changed = index.with_options(&changes.finish())?;
        let layout = if self.makes_unique() && !index.unique {
            ensure!(
                index.prepares_unique,
                CODE,
                "Cannot make index unique with 'prepareUnique=false'. Run collMod to set it first."
            );
            txn.check_convertible(collection, &index, cx)?;
            reply.push("unique_new", true);
            Some(doc! { "unique": true, "prepareUnique": false })
        } else if self.force_non_unique.is_some() && index.unique && !index.is_id() {
            reply.push("forceNonUnique_new", true);
            Some(doc! { "unique": false })
        } else {
            None
        };
        let rebuilt = layout.map(|layout| changed.with_options(&layout)).transpose()?.map(|index| index.spec);
        collection.replace_index(changed);
        Ok((reply.finish(), rebuilt))
    }

    /// Whether it asks for anything but `prepareUnique`.
    fn changes_others(&self) -> bool {
        self.expire_after_seconds.is_some() || self.hidden.or(self.unique).or(self.force_non_unique).is_some()
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.name.is_none() || self.key_pattern.is_none(),
            CODE,
            "Cannot specify both key pattern and name."
        );
        ensure!(
            self.name.is_some() || self.key_pattern.is_some(),
            CODE,
            "Must specify either index name or key pattern."
        );

        ensure!(
            self.changes_others() || self.prepare_unique.is_some(),
            CODE,
            "no expireAfterSeconds, hidden, unique, or prepareUnique field"
        );

        ensure!(
            self.expire_after_seconds.is_none_or(|seconds| seconds >= 0),
            CODE,
            "TTL index 'expireAfterSeconds' option cannot be less than 0"
        );
        ensure!(self.unique.is_none_or(|unique| unique.0), Code::BadValue, "Cannot make index non-unique");
        ensure!(
            self.force_non_unique.is_none_or(|force| force.0),
            Code::BadValue,
            "'forceNonUnique: false' is not supported"
        );
        ensure!(
            self.unique.is_none() || self.force_non_unique.is_none(),
            CODE,
            "collMod does not support 'unique' and 'forceNonUnique' together"
        );
        Ok(())
    }

    fn find(&self, collection: &Collection) -> Result<Arc<Index>> {
        let is_wanted = |index: &&Arc<Index>| match &self.key_pattern {
            Some(pattern) => equal(&index.pattern, pattern, None),
            None => self.name.as_deref() == Some(&index.name),
        };
        let wanted = self
            .name
            .as_deref()
            .filter(|name| !name.is_empty())
            .map_or_else(|| self.key_pattern.clone().unwrap_or_default().to_string(), str::to_owned);
        match collection.listed_indexes().filter(|index| index.ready).filter(is_wanted).collect::<Vec<_>>()[..]
        {
            [index] if !index.is_clustered() => Ok(index.clone()),
            [_] if self.hidden.is_some() => {
                bail!(6011800, "The 'hidden' option is not supported for a clusteredIndex")
            }
            [] | [_] => {
                let (namespace, prefix) =
                    (&collection.namespace, if collection.series.is_some() { BUCKETS_PREFIX } else { "" });
                bail!(
                    Code::IndexNotFound,
                    "cannot find index {wanted} for ns {}.{prefix}{}",
                    namespace.database(),
                    namespace.collection()
                )
            }
            ref several @ [first, second, ..] => bail!(
                181,
                "index keyPattern {wanted} matches {} indexes, must use index name. Conflicting indexes:{}, {}",
                several.len(),
                first.spec,
                second.spec
            ),
        }
    }
}
