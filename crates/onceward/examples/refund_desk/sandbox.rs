//! The folder with the store and the bank's books.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

/// A run starts with empty books, unless the one before it was cut short or asked to keep them.
pub(crate) struct Sandbox {
    folder: PathBuf,
    /// Makes runs take turns. It holds a word for as long as the files are to be kept.
    lock: File,
}

impl Sandbox {
    pub(crate) fn open() -> io::Result<Self> {
        let folder = std::env::temp_dir().join("onceward-refund-desk");
        fs::create_dir_all(&folder)?;
        let mut lock = File::options()
            .create(true)
            .truncate(false)
            .write(true)
            .open(folder.join("lock"))?;
        if lock.try_lock().is_err() {
            println!("Waiting for another run to end.");
            lock.lock()?;
        }
        if lock.metadata()?.len() == 0 {
            let files = ["desk.db", "desk.db-wal", "desk.db-shm", "bank.jsonl"]
                .map(|name| folder.join(name));
            files
                .iter()
                .filter(|file| file.exists())
                .try_for_each(fs::remove_file)?;
            io::Write::write_all(&mut lock, b"keep\n")?;
        }
        Ok(Self { folder, lock })
    }

    pub(crate) fn store_url(&self) -> String {
        format!("sqlite://{}", self.folder.join("desk.db").display())
    }

    pub(crate) fn books(&self) -> PathBuf {
        self.folder.join("bank.jsonl")
    }

    /// Lets the next run start afresh.
    pub(crate) fn discard(self) -> io::Result<()> {
        self.lock.set_len(0)
    }
}
