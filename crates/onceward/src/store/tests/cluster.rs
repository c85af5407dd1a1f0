//! PostgreSQL servers of a test's own, to set up in odd ways and to kill.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub(super) struct Cluster {
    folder: tempfile::TempDir,
    pub(super) port: u16,
}

impl Cluster {
    fn empty() -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { folder, port: 0 }
    }

    pub(super) fn new() -> Self {
        let cluster = Self::empty();
        cluster.run("initdb -D data -U onceward -A trust -E UTF8 --locale=C --no-sync");
        cluster
    }

    pub(super) fn standby_of(primary: &Self) -> Self {
        let cluster = Self::empty();
        cluster.run(&format!(
            "pg_basebackup -D data -R -c fast --no-sync -h 127.0.0.1 -U onceward -p {}",
            primary.port
        ));
        cluster
    }

    /// Starts on a free port, with settings such as `fsync=off`.
    pub(super) fn start(&mut self, settings: &[&str]) {
        // Another process can take the port between finding it free and the server's start.
        for _ in 0..5 {
            self.port = std::net::TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port();
            let all = [
                "listen_addresses=127.0.0.1",
                "unix_socket_directories=",
                "shared_buffers=16MB",
            ]
            .iter()
            .chain(settings);
            let options = all.fold(format!("-p {}", self.port), |options, setting| {
                format!("{options} -c {setting}")
            });
            if self
                .command("pg_ctl start -D data -l log -o")
                .arg(options)
                .status()
                .unwrap()
                .success()
            {
                return;
            }
        }
        panic!(
            "PostgreSQL did not start: {:?}",
            std::fs::read_to_string(self.file("log"))
        );
    }

    /// Stops at once, as a crash does.
    pub(super) fn crash(&self) {
        let _ = self
            .command("pg_ctl stop -D data -m immediate")
            .stderr(Stdio::null())
            .status();
    }

    pub(super) fn url(&self, options: &str) -> String {
        format!(
            "postgres://onceward@127.0.0.1:{}/postgres?{options}",
            self.port
        )
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs one of PostgreSQL's programs, or one on the PATH, as the owner of the folder.
    pub(super) fn run(&self, line: &str) {
        let output = self.command(line).output().unwrap();
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    fn command(&self, line: &str) -> Command {
        let programs = std::env::var("ONCEWARD_TEST_PG_BIN")
            .expect("ONCEWARD_TEST_PG_BIN is not set: use scripts/services");
        let (program, arguments) = line.split_once(' ').unwrap();
        let (own, owner) = (
            Path::new(&programs).join(program),
            self.folder.path().metadata().unwrap(),
        );
        let mut command = Command::new(if own.exists() { own } else { program.into() });
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder)
            .stdout(Stdio::null());
        if owner.uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.port != 0 {
            self.crash();
        }
    }
}
