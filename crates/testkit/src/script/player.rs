//! Plays steps on one connection, keeping a script's database, sessions and variables.

use std::collections::BTreeMap;

use pulkdb_value::{Binary, Document, Value, array, doc};

use super::answer::{self, Variables};
use super::step::{Form, SCRATCH, SessionUse, Step};
use crate::{Client, Result, format};

pub struct Player {
    client: Client,
    database: String,
    sessions: BTreeMap<String, Session>,
    variables: Variables,
}

pub struct Session {
    id: Document,
    transaction_number: i64,
    in_transaction: bool,
}

impl Player {
    pub fn connect(port: u16) -> Result<Self> {
        // Of fixed length, because the name counts towards sizes and limits.
        let database = format!("script_{:08x}", fastrand::u32(..));
        Ok(Self {
            client: Client::connect(port)?,
            database,
            sessions: BTreeMap::new(),
            variables: Variables::new(),
        })
    }

    /// The lines that answer a step.
    pub fn play(&mut self, text: &str) -> Result<String> {
        let mut text = text.replace("<db>", &self.database);
        for (name, value) in &self.variables {
            text = text.replace(&format!("<{name}>"), &format(value));
        }
        let step = Step::parse(&text)?;
        let database = step.database.as_ref().unwrap_or(&self.database);
        if let Form::Apply(document) = &step.form {
            let everything = doc! { "q": doc! {}, "limit": 0 };
            self.client.run(database, &doc! { "delete": SCRATCH, "deletes": array![everything] })?;
            self.client.insert(database, SCRATCH, std::slice::from_ref(document))?;
        }
        let command = match &step.session {
            Some((name, usage)) => {
                self.sessions.entry(name.clone()).or_insert_with(Session::new).attach(&step.command, *usage)
            }
            None => step.command.clone(),
        };
        let (documents, reply) = match step.leaves_cursor_open {
            true => (Vec::new(), self.client.reply(database, &command)?),
            false => self.client.drain(database, &command)?,
        };
        Ok(answer::write(&step, documents, &reply, &mut self.variables).replace(&self.database, "<db>"))
    }

    /// Ends open transactions, which would hold up the drops, and drops the script's databases.
    fn clean_up(&mut self) -> Result<()> {
        for session in self.sessions.values() {
            self.client.run("admin", &doc! { "killSessions": array![session.id] })?;
        }
        let listing = self.client.run("admin", &doc! { "listDatabases": 1, "nameOnly": true })?;
        let databases = listing.get("databases").into_array().unwrap_or_default();
        for database in databases.iter().filter_map(Value::into_document) {
            if let Some(name) =
                database.get_ref("name").as_str().filter(|name| name.starts_with(&self.database))
            {
                self.client.run(name, &doc! { "dropDatabase": 1 })?;
            }
        }
        Ok(())
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        // It only spares a shared server some litter, so a failure is no fault of the script.
        _ = self.clean_up();
    }
}

impl Session {
    pub fn new() -> Self {
        Self { id: doc! { "id": Binary::random_uuid() }, transaction_number: 0, in_transaction: false }
    }

    /// Adds the fields that a driver would.
    pub fn attach(&mut self, command: &Document, usage: SessionUse) -> Document {
        let mut command = command.with("lsid", &self.id);
        if usage == SessionUse::Plain {
            return command;
        }
        if usage == SessionUse::InTransaction && !self.in_transaction {
            self.transaction_number += 1;
            command = command.with("startTransaction", true);
        }
        self.in_transaction = usage == SessionUse::InTransaction;
        command.with("txnNumber", self.transaction_number).with("autocommit", false)
    }
}
