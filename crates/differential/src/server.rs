//! Runs cases on one server, reloading only what changed since the last.

use pulkdb_testkit::{Client, Result};
use pulkdb_value::{array, doc};

use crate::answer::Answer;
use crate::case::{COLLECTION, Case, Collection, create_indexes};

pub struct Server {
    name: &'static str,
    client: Client,
    database: String,
    /// What the collection holds, if that is known.
    loaded: Option<Collection>,
}

impl Server {
    pub fn new(name: &'static str, client: Client, database: String) -> Self {
        Self { name, client, database, loaded: None }
    }

    /// `None` if the server refuses the case's collection, as it may one that shrinking made.
    pub fn answer(&mut self, case: &Case) -> Result<Option<Answer>> {
        self.try_answer(case).map_err(|fault| format!("{} failed ({fault}) on\n{case}", self.name).into())
    }

    fn try_answer(&mut self, case: &Case) -> Result<Option<Answer>> {
        match self.load(&case.collection) {
            Err(refusal) if refusal.is::<pulkdb_value::Error>() => return Ok(None),
            other => other?,
        }
        let (rows, reply) = self.client.drain(&self.database, &case.command)?;
        let all = doc! { "find": COLLECTION, "batchSize": 1000 };
        let stored = case.writes().then(|| self.client.query(&self.database, &all)).transpose()?;
        match (&mut self.loaded, &stored, case.command.get("indexes").into_array()) {
            (Some(loaded), Some(stored), _) => loaded.documents.clone_from(stored),
            (Some(loaded), _, Some(indexes)) if !reply.contains("code") => {
                loaded.indexes.extend(indexes.iter().filter_map(|index| index.into_document()))
            }
            _ => {}
        }
        Ok(Some(Answer::new(rows, &reply, stored)))
    }

    fn load(&mut self, wanted: &Collection) -> Result<()> {
        let (client, database) = (&mut self.client, &self.database);
        match self.loaded.take() {
            Some(loaded) if loaded == *wanted => {
                self.loaded = Some(loaded);
                return Ok(());
            }
            Some(loaded) if loaded.options == wanted.options && loaded.indexes == wanted.indexes => {
                client.run(
                    database,
                    &doc! { "delete": COLLECTION, "deletes": array![doc! { "q": doc! {}, "limit": 0 }] },
                )?;
            }
            _ => {
                client.run(database, &doc! { "drop": COLLECTION })?;
                client.run(database, &wanted.create())?;
                if !wanted.indexes.is_empty() {
                    client.run(database, &create_indexes(&wanted.indexes))?;
                }
            }
        }
        if !wanted.documents.is_empty() {
            client.insert(database, COLLECTION, &wanted.documents)?;
        }
        self.loaded = Some(wanted.clone());
        Ok(())
    }

    pub fn drop_database(&mut self) -> Result<()> {
        self.client.run(&self.database, &doc! { "dropDatabase": 1 }).map(drop)
    }
}
