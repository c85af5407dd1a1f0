//! The folder that this user's `onceward mcp` processes share: their stores, and their sign-in token.
//!
//! The client holds a process's stdin, stdout and stderr, so the sign-in link reaches the person through
//! this folder. Browsers keep one cookie for all ports of a host, so all consoles take one token.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{Error, Result};

const TOKEN_BYTES: usize = 32;
const CONSOLE_EXTENSION: &str = "console";

pub(super) struct Home(PathBuf);

/// The console of a running process.
#[derive(Serialize, Deserialize)]
pub(super) struct Console {
    pub(super) url: String,
    /// Tells it from the others.
    pub(super) name: String,
}

/// Keeps a console listed. The lock shows that its process lives, since a killed one removes no file.
pub(super) struct Listed {
    path: PathBuf,
    _lock: File,
}

impl Home {
    pub(super) fn open() -> Result<Self> {
        let folder = state_folder().ok_or_else(|| {
            Error::usage("there is no home folder to keep the store in. Set XDG_STATE_HOME")
        })?;
        let home = Self(folder.join("onceward").join("mcp"));
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let created = builder.recursive(true).create(&home.0);
        created.map_err(|error| home.fault(&error))?;
        Ok(home)
    }

    pub(super) fn store_url(&self, id: &str) -> String {
        format!("sqlite://{}", self.0.join(format!("{id}.db")).display())
    }

    /// It is made on first use.
    pub(super) fn token(&self) -> Result<String> {
        let path = self.0.join("token");
        let token = self.read_token(&path).map_err(|error| self.fault(&error))?;
        if token.len() < TOKEN_BYTES || !token.chars().all(|c| c.is_ascii_alphanumeric()) {
            let path = path.display();
            return Err(Error::failed(format!(
                "{path} holds no token. Delete it to get a new one"
            )));
        }
        Ok(token)
    }

    fn read_token(&self, path: &Path) -> io::Result<String> {
        if !path.exists() {
            let random = generate::<[u8; TOKEN_BYTES]>(&SystemRandom::new())
                .map_err(|_| io::Error::other("the system gave no random bytes"))?;
            // Only its owner can read such a file.
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(hex(&random.expose()).as_bytes())?;
            file.as_file().sync_all()?;
            // Another process may have been faster.
            if let Err(refused) = file.persist_noclobber(path)
                && refused.error.kind() != ErrorKind::AlreadyExists
            {
                return Err(refused.error);
            }
        }
        Ok(fs::read_to_string(path)?.trim().to_owned())
    }

    pub(super) fn list(&self, console: &Console) -> Result<Listed> {
        self.write_console(console)
            .map_err(|error| self.fault(&error))
    }

    fn write_console(&self, console: &Console) -> io::Result<Listed> {
        let file = NamedTempFile::new_in(&self.0)?;
        serde_json::to_writer(&file, console)?;
        // Before it has its name, so that nobody takes it for a dead process's.
        file.as_file().lock_shared()?;
        let path = file.path().with_added_extension(CONSOLE_EXTENSION);
        let _lock = file.persist(&path)?;
        Ok(Listed { path, _lock })
    }

    pub(super) fn consoles(&self) -> Result<Vec<Console>> {
        let mut consoles = Vec::new();
        for entry in fs::read_dir(&self.0).map_err(|error| self.fault(&error))? {
            let path = entry?.path();
            if path.extension() == Some(CONSOLE_EXTENSION.as_ref()) {
                consoles.extend(read_console(&path));
            }
        }
        consoles.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(consoles)
    }

    fn fault(&self, error: &io::Error) -> Error {
        Error::failed(format!(
            "cannot use {}: {error}. Choose another folder with XDG_STATE_HOME",
            self.0.display()
        ))
    }
}

/// `None` if its process has ended, whose port may be another program's by now.
fn read_console(path: &Path) -> Option<Console> {
    let file = File::open(path).ok()?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return serde_json::from_reader(io::BufReader::new(file)).ok();
    }
    let _ = fs::remove_file(path);
    None
}

impl Drop for Listed {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn state_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    match chosen.filter(|folder| folder.is_absolute()) {
        Some(folder) => Some(folder),
        None => Some(std::env::home_dir()?.join(".local").join("state")),
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
