//! A folder with a config file, and commands that run in it.

use std::path::PathBuf;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::Mock;

/// The users of [`Project::new`]. [`token`] gives each one's token.
pub(crate) const OWNER: &str = "customer-1";
pub(crate) const FINANCE_1: &str = "finance-1";
pub(crate) const FINANCE_2: &str = "finance-2";
pub(crate) const OPERATOR: &str = "operator-1";

pub(crate) fn token(user: &str) -> String {
    format!("{user}-token-for-tests-0123456789abcdef")
}

/// The interpreter that has the tests' PyPI packages.
pub(crate) fn python() -> String {
    std::env::var("ONCEWARD_TEST_PYTHON")
        .expect("run this test with scripts/test or scripts/python-tools")
}

pub(crate) struct Project {
    folder: TempDir,
    variables: Vec<(String, String)>,
    /// Its URL, with `/v1`, is in the variable `MODEL_URL`.
    pub(crate) model: Mock,
}

/// What a command gave.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    /// A folder with no file.
    pub(crate) async fn empty() -> Self {
        let (folder, model) = (
            tempfile::Builder::new()
                .prefix("mes reçus ")
                .tempdir()
                .unwrap(),
            Mock::model().await,
        );
        Self {
            folder,
            variables: vec![("MODEL_URL".to_owned(), format!("{}/v1", model.url))],
            model,
        }
    }

    /// A folder with [this config](Self::configure).
    pub(crate) async fn new(tables: &str) -> Self {
        let project = Self::empty().await;
        project.configure(tables);
        project
    }

    /// Writes a config of these tables, followed by the model `main` and the users' tokens.
    pub(crate) fn configure(&self, tables: &str) {
        let mut config = format!(
            "{tables}\n[models.main]\napi = 'openai-chat'\nname = 'mock'\nbase_url = '${{MODEL_URL}}'\n"
        );
        for (user, role) in [
            (OWNER, "customer"),
            (FINANCE_1, "finance"),
            (FINANCE_2, "finance"),
            (OPERATOR, "operator"),
        ] {
            config += &format!(
                "[[auth.tokens]]\ntoken = '{}'\nuser = '{user}'\nroles = ['{role}']\n",
                token(user)
            );
        }
        self.write("onceward.toml", config);
    }

    pub(crate) fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// The binary, in this folder, with no variables but the project's.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_onceward"));
        command
            .args(args)
            .current_dir(&self.folder)
            .env_clear()
            .envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a Python script that prints its URL and serves until the child is dropped.
    pub(crate) async fn python_service(&self, script: &str, argument: &str) -> (Child, String) {
        let mut command = Command::new(python());
        command
            .args(["-B", script, argument])
            .current_dir(&self.folder)
            .envs(self.variables.iter().cloned());
        let mut child = command
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap();
        (child, url.expect("the script ended"))
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Ran {
        let output = self.command(args).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}
