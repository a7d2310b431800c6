//! A pipeline in the place of an update's operators.

use pulkdb_expression::Environment;
use pulkdb_value::{Array, Code, Context, Document, Namespace, Result, Row, error};

use crate::stages::Reshape;
use crate::{ParseContext, Pipeline, Stage};

#[derive(Clone)]
pub struct UpdatePipeline(Vec<Reshape>);

impl UpdatePipeline {
    pub fn parse(stages: &Array, namespace: &Namespace, environment: &Environment) -> Result<Self> {
        let pipeline =
            Pipeline::parse_stages(stages, &ParseContext::new(namespace.clone(), environment.clone()))?;
        let reshape = |stage: &Stage| {
            let refusal =
                || error!(Code::InvalidOptions, "{} is not allowed to be used within an update", stage.name);
            stage.get().cloned().ok_or_else(refusal)
        };
        pipeline.stages().map(reshape).collect::<Result<_>>().map(Self)
    }

    /// The stages' output. The caller puts back an `_id` that they dropped, refuses one that they
    /// changed, and checks that the document can be stored.
    pub fn apply(&self, document: &Document, cx: &Context) -> Result<Document> {
        self.0.iter().try_fold(document.clone(), |document, stage| stage.apply(&Row::from(document), cx))
    }
}
