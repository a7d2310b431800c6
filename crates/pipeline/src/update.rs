//! A pipeline in the place of an update's operators.

use pulkdb_expression::Environment;
use pulkdb_value::{Array, Code, Context, Document, Namespace, Result, Row, bail};

use crate::stages::Reshape;
use crate::{ParseContext, Pipeline, Stage, Trait};

#[derive(Clone)]
pub struct UpdatePipeline(Vec<Reshape>);

impl UpdatePipeline {
    pub fn parse(stages: &Array, namespace: &Namespace, environment: &Environment) -> Result<Self> {
        let pipeline =
            Pipeline::parse_stages(stages, &ParseContext::new(namespace.clone(), environment.clone()))?;
        if let Some(other) = pipeline.written.iter().find(|written| !written.kind.has(Trait::InUpdate)) {
            bail!(
                Code::InvalidOptions,
                "{} is not allowed to be used within an update",
                other.reported_name()
            );
        }
        Ok(Self(pipeline.stages().filter_map(Stage::get).cloned().collect()))
    }

    /// The stages' output. The caller puts back an `_id` that they dropped, refuses one that they
    /// changed, and checks that the document can be stored.
    pub fn apply(&self, document: &Document, cx: &Context) -> Result<Document> {
        self.0.iter().try_fold(document.clone(), |document, stage| stage.apply(&Row::from(document), cx))
    }
}
