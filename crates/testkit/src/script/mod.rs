//! Text scripts: steps, each followed by the answer that mongod gave. `tests/README.md` has the format.

mod answer;
mod player;
mod step;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Trial};
use player::{Player, Session};
use pulkdb_value::{Document, array, doc};
use step::{Form, SCRATCH, Step};

use crate::Result;

pub struct Script {
    path: PathBuf,
    entries: Vec<Entry>,
    /// The comments after the last step.
    ending: String,
}

struct Entry {
    /// The comments and blank lines before the step.
    heading: String,
    line: usize,
    step: String,
    answer: String,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let (mut entries, mut heading) = (Vec::<Entry>::new(), String::new());
        for (text, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let text = format!("{}\n", text.trim_end());
            match entries.last_mut() {
                _ if text == "\n" || text.starts_with('#') => heading += &text,
                Some(entry) if text.starts_with(['=', '!']) => entry.answer += &text,
                Some(entry) if text.starts_with([' ', '\t', '}', ']']) => entry.step += &text,
                _ => entries.push(Entry {
                    heading: std::mem::take(&mut heading),
                    line,
                    step: text,
                    answer: String::new(),
                }),
            }
        }
        Ok(Self { path: path.to_owned(), entries, ending: heading })
    }

    /// Fails with every step that the server on `port` answers differently.
    pub fn check(&self, port: u16) -> Result<()> {
        let mut differences = Vec::new();
        for (entry, answer) in self.entries.iter().zip(self.play(port)?) {
            if answer != entry.answer {
                let place = self.place(entry);
                differences
                    .push(format!("{place}\n{}-- expected\n{}-- got\n{answer}", entry.step, entry.answer));
            }
        }
        match differences.len() {
            0 => Ok(()),
            count => {
                Err(format!("{count} of {} steps differ\n\n{}", self.entries.len(), differences.join("\n"))
                    .into())
            }
        }
    }

    /// Rewrites the file with the answers of the server on `port`, if it gives the same ones twice.
    pub fn record(&mut self, port: u16) -> Result<()> {
        let answers = self.play(port)?;
        self.entries.iter_mut().zip(answers).for_each(|(entry, answer)| entry.answer = answer);
        self.check(port).map_err(|error| format!("not recorded: on a second run, {error}"))?;
        let parts = self.entries.iter().flat_map(|entry| [&entry.heading, &entry.step, &entry.answer]);
        Ok(fs::write(&self.path, parts.chain([&self.ending]).map(String::as_str).collect::<String>())?)
    }

    /// The commands that the steps send to `database`, without a server to answer them. Those that need an
    /// earlier answer are left out, except that an open cursor's id is 1.
    pub fn commands(&self, database: &str) -> Vec<Document> {
        let (mut commands, mut sessions) = (Vec::new(), BTreeMap::new());
        for entry in &self.entries {
            let text = entry.step.replace("<db>", database).replace("<cursor>", "NumberLong(1)");
            let Ok(Step { mut command, form, session, database: other, .. }) = Step::parse(&text) else {
                continue;
            };
            if let Form::Apply(document) = form {
                commands.push(doc! { "insert": SCRATCH, "documents": array![document], "$db": database });
            }
            if let Some((name, usage)) = session {
                command = sessions.entry(name).or_insert_with(Session::new).attach(&command, usage);
            }
            commands.push(command.with("$db", other.as_deref().unwrap_or(database)));
        }
        commands
    }

    fn play(&self, port: u16) -> Result<Vec<String>> {
        let mut player = Player::connect(port)?;
        let play = |entry: &Entry| {
            player.play(&entry.step).map_err(|error| format!("{}: {error}", self.place(entry)).into())
        };
        self.entries.iter().map(play).collect()
    }

    fn place(&self, entry: &Entry) -> String {
        format!("{}:{}", self.path.display(), entry.line)
    }
}

/// The scripts under a directory, in name order; or the one file given.
pub fn find(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut scripts = Vec::new();
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() || path.extension().is_some_and(|extension| extension == "txt") {
            scripts.extend(find(&path)?);
        }
    }
    scripts.sort();
    Ok(scripts)
}

/// The `main` of a test binary that has one test for each script under `directory`. Each test gets
/// a server of its own from `start`, along with its port.
pub fn run_tests<Server: 'static>(directory: &Path, start: fn() -> Result<(Server, u16)>) -> Result<()> {
    let directory = directory.canonicalize()?;
    let mut tests = Vec::new();
    for path in find(&directory)? {
        let name = path.strip_prefix(&directory)?.with_extension("");
        tests.push(Trial::test(name.to_string_lossy(), move || {
            let (_server, port) = start()?;
            Ok(Script::read(&path)?.check(port)?)
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), tests).exit()
}
