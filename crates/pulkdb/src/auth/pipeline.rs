//! What a pipeline needs, at every depth, and what defining a view needs.

use pulkdb_pipeline::{OutputMode, ParseContext, Pipeline, Trait, WhenMatched, WhenNotMatched};
use pulkdb_value::{Code, Document, Namespace, Result, Value, ensure};

use super::{Action, Kind, Name, Resource};
use crate::commands::aggregate;
use crate::dispatch::Operation;

impl Operation<'_> {
    pub fn require_pipeline(&self, pipeline: &Pipeline) -> Result<()> {
        if !self.server.config.auth {
            return Ok(());
        }
        self.require_input(pipeline)?;
        pipeline.sub_pipelines().try_for_each(|inner| self.require_pipeline(inner))?;
        let Some(output) = pipeline.output() else { return Ok(()) };
        let actions: &[Action] = match &output.mode {
            OutputMode::Replace { .. } => &[Action::Insert, Action::Remove],
            OutputMode::Merge(merge) if merge.when_matched == WhenMatched::Fail => &[Action::Insert],
            OutputMode::Merge(merge) if merge.when_not_matched == WhenNotMatched::Insert => {
                &[Action::Insert, Action::Update]
            }
            OutputMode::Merge(_) => &[Action::Update],
        };
        actions.iter().try_for_each(|action| self.require(*action, &output.target))?;
        self.require_bypass(&output.target)
    }

    /// A stage that makes its own rows is refused unless it is listed here.
    fn require_input(&self, pipeline: &Pipeline) -> Result<()> {
        let namespace = pipeline.namespace();
        let scope = match namespace.collection() {
            ParseContext::COLLECTIONLESS => Resource::Database(namespace.database()),
            _ => Resource::from(namespace),
        };
        // The stage has parsed its options, so they are well formed.
        let options = || pipeline.stages().next().and_then(|stage| stage.operation.explain().into_document());
        let asks = |option| options().is_some_and(|options| options.get_ref(option).is_truthy());
        let (actions, resource): (&[Action], _) = match pipeline.kinds().next().map_or("", |kind| kind.name) {
            "$documents" => (&[], scope),
            "$changeStream" => {
                // Privileges on a database leave out its system collections.
                if asks("showSystemEvents") {
                    self.require(Action::Internal, Resource::Cluster)?;
                }
                let watched = if asks("allChangesForCluster") { Resource::EveryDatabase } else { scope };
                (&[Action::Find, Action::ChangeStream], watched)
            }
            "$currentOp" if asks("allUsers") => (&[Action::Inprog], Resource::Cluster),
            "$listLocalSessions" | "$listSessions"
                if asks("allUsers") || self.names_other_users(options()) =>
            {
                (&[Action::ListSessions], Resource::Cluster)
            }
            "$currentOp" | "$listLocalSessions" | "$listSessions" if self.user().is_some() => (&[], scope),
            "$collStats" => (&[Action::CollStats], scope),
            "$indexStats" => (&[Action::IndexStats], scope),
            "$listSearchIndexes" => (&[Action::ListSearchIndexes], scope),
            "$planCacheStats" => (&[Action::PlanCacheRead], scope),
            "$listCatalog" if matches!(scope, Resource::Database(_)) => {
                self.require(Action::ListDatabases, Resource::Cluster)?;
                (&[Action::ListCollections, Action::ListIndexes], Resource::EveryDatabase)
            }
            "$listCatalog" => (&[Action::ListCollections, Action::ListIndexes], scope),
            "$listClusterCatalog" if namespace.database() == "admin" => {
                (&[Action::ListClusterCatalog], Resource::Cluster)
            }
            "$listClusterCatalog" => (&[Action::ListCollections], scope),
            "$queryStats" => (&[Action::QueryStatsRead], Resource::Cluster),
            "$querySettings" => (&[Action::QuerySettings], Resource::Cluster),
            "$listSampledQueries" => (&[Action::ListSampledQueries], Resource::Cluster),
            _ if pipeline.kinds().any(|kind| kind.has(Trait::Generates)) => return Err(self.unauthorized()),
            // The stages of a `$facet` or a `$lookup` after `$documents` read no collection.
            _ if matches!(scope, Resource::Database(_)) => (&[], scope),
            _ => (&[Action::Find], scope),
        };
        actions.iter().try_for_each(|action| self.require(*action, resource))
    }

    fn names_other_users(&self, options: Option<Document>) -> bool {
        let users = options.and_then(|options| options.get("users").into_array()).unwrap_or_default();
        users.iter().any(|user| Name::parse(Kind::User, &user, "").ok().as_ref() != self.user())
    }

    /// A view is read with `find` on the view alone, so defining one must not show its author anything new.
    pub(super) fn require_view_sources(&self) -> Result<()> {
        if !matches!(self.command.name, "create" | "collMod") {
            return Ok(());
        }
        let (source, stages) = (self.body.get("viewOn"), self.body.get("pipeline"));
        if source.is_nullish() && stages.is_nullish() {
            return Ok(());
        }
        ensure!(
            self.command.name == "create" || !(source.is_nullish() || stages.is_nullish()),
            Code::InvalidOptions,
            "Must specify both 'viewOn' and 'pipeline' when modifying a view and auth is enabled"
        );
        // The command itself refuses a source that is not a name.
        let Value::String(source) = source else { return Ok(()) };
        if !self.may(Action::Find, &self.namespace()?) {
            return Ok(());
        }
        let context = ParseContext::new(
            Namespace::checked(self.database, &source)?,
            self.environment(&self.access.read()?),
        );
        aggregate::parse(self, &stages.into_array().unwrap_or_default(), context).map(drop)
    }
}
